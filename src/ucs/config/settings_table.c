/* Every setting. Parsing, ucp_config_print(), weft_info and docs/settings.md all come from here. */
#include "ucs/config/settings_table.h"

#define FIELD(member) offsetof(ucs_settings_t, member)

_Static_assert(FIELD(rndv_thresh_inter) == FIELD(rndv_thresh_intra) + sizeof(size_t),
               "the thresholds are parsed as a pair");
_Static_assert(FIELD(tcp_port_last) == FIELD(tcp_port_first) + sizeof(uint16_t),
               "the ports are parsed as a pair");

const ucs_setting_t ucs_settings_table[] = {
    {"UCX_TLS", "all", &ucs_setting_transports, FIELD(tls),
     .help = "The transports that may be used: self, sm, tcp, rc_verbs, cuda_copy and cuda_ipc. "
             "UCX's other names for them are understood, such as shm, posix, ib, rc and cuda."},
    {"UCX_NET_DEVICES", "all", &ucs_setting_devices, FIELD(net_devices),
     .help = "The network interfaces and RDMA ports (such as mlx5_0:1) that may be used. An empty "
             "list allows none."},
    {"UCX_RNDV_THRESH", "auto", &ucs_setting_size_by_distance, FIELD(rndv_thresh_intra),
     .help = "The size from which a message waits for its receive (rendezvous) instead of being "
             "sent at once (eager). intra is for peers on this host, and inter for the others."},
    {"UCX_RNDV_SCHEME", "auto", &ucs_setting_rndv_scheme, FIELD(rndv_scheme),
     .help = "How a rendezvous moves its data: the receiver reads it (get_zcopy), the sender "
             "writes it (put_zcopy), or it is copied through the transport (copy). UCX's am, "
             "get_ppln and put_ppln mean copy, and rkey_ptr means get_zcopy."},
    {"UCX_MEMTYPE_CACHE", "y", &ucs_setting_bool_or_try, FIELD(memtype_cache),
     .help = "Skip asking the GPU driver about an address whose memory type is already certain."},
    {"UCX_CUDA_IPC_CACHE", "y", &ucs_setting_bool, FIELD(cuda_ipc_cache),
     .help = "Keep a peer's GPU allocation mapped between transfers."},
    {"UCX_CUDA_IPC_CACHE_MAX_REGIONS", "1024", &ucs_setting_count, FIELD(cuda_ipc_cache_regions),
     .help = "How many GPU allocations of peers stay mapped. Only idle ones are evicted."},
    {"UCX_MAX_RNDV_RAILS", "2", &ucs_setting_count, FIELD(max_rndv_rails),
     .help = "How many RDMA ports a large transfer is striped over, up to 4."},
    {"UCX_IB_GID_INDEX", "auto", &ucs_setting_octet, FIELD(ib_gid_index),
     .help = "The entry of each RDMA port's address table to use. On RoCE, auto prefers version 2 "
             "and a routable address, IPv4 first."},
    {"UCX_IB_SL", "auto", &ucs_setting_service_level, FIELD(ib_service_level),
     .help = "The InfiniBand service level, or on RoCE the Ethernet priority. auto means 0."},
    {"UCX_IB_TRAFFIC_CLASS", "auto", &ucs_setting_octet, FIELD(ib_traffic_class),
     .help = "The traffic class of RDMA packets: on RoCE v2, the DSCP value times 4 plus the ECN "
             "bits. auto means 106 there, which is DSCP 26, and otherwise 0."},
    {"UCX_IB_PKEY", "auto", &ucs_setting_partition, FIELD(ib_partition),
     .help = "The InfiniBand partition. auto means the first of which a port is a full member."},
    {"UCX_IB_GPU_DIRECT_RDMA", "try", &ucs_setting_ternary, FIELD(ib_gpu_direct),
     .help = "Let RDMA NICs read and write GPU memory, which is otherwise staged through the host. "
             "With try a self-test must pass. With y it must only not find a fault."},
    {"UCX_TCP_PORT_RANGE", "0", &ucs_setting_port_range, FIELD(tcp_port_first),
     .help = "The ports on which workers accept TCP connections. With 0 the kernel picks one. A "
             "range from 0 starts above the privileged ports, if it reaches so far."},
    {"UCX_KEEPALIVE_INTERVAL", "20s", &ucs_setting_duration, FIELD(keepalive_ns),
     .help = "How often a quiet network link is probed. A peer that no link has reached for two "
             "intervals is reported as failed."},
    {"WEFT_CONNECT_TIMEOUT", "20s", &ucs_setting_duration, FIELD(connect_timeout_ns),
     .help = "How long a new connection may take to be answered. A worker whose host has taken the "
             "request may only be stopped, and gets 15 times as long."},
    {"WEFT_UNEXPECTED_BUDGET", "128M", &ucs_setting_size, FIELD(unexpected_budget),
     .help = "How much a worker holds of unmatched messages, unread streams and active messages "
             "that handlers keep. Beyond it, the data waits at the sender."},
    {"WEFT_SOCKET_DIR", "", &ucs_setting_socket_dir, FIELD(socket_dir),
     .help = "The directory in which workers put sockets for containers that have networks of "
             "their own, in the place of /dev/shm. Those that mount it use shared memory."},
    {"WEFT_SM_ALLOW_PTRACE", "n", &ucs_setting_bool, FIELD(sm_allow_ptrace),
     .help = "Lift Yama's ptrace restriction on this process, so that local peers can copy large "
             "messages straight from and to its memory. Every process of the same user can then "
             "trace it."},
    {"WEFT_BACKGROUND", "y", &ucs_setting_bool, FIELD(background),
     .help = "Give each worker a thread that moves its data while the application makes no call."},
    {"WEFT_TCP_THREADS", "auto", &ucs_setting_octet, FIELD(tcp_threads),
     .help = "How many threads of this process may carry bulk data, each over a TCP connection of "
             "its own. auto takes cores that are idle, and none with WEFT_BACKGROUND=n."},
    {"WEFT_IDLE_YIELD", "y", &ucs_setting_bool, FIELD(idle_yield),
     .help = "Yield the CPU when polling has long found nothing, so that a job with more ranks "
             "than cores keeps moving."},
    {"UCX_LOG_LEVEL", "warn", &ucs_setting_log_level, FIELD(log_level),
     .help = "The least severe messages that are logged. It holds for the whole process."},
    {"UCX_LOG_FILE", "stderr", &ucs_setting_log_file, FIELD(log_file),
     .help = "Where the log goes. A file is appended to; in its path, %p stands for the process id "
             "and %h for the host. It holds for the whole process."},
    {"UCX_PROTO_INFO", "n", &ucs_setting_proto_info, FIELD(proto_info),
     .help = "Log the transport to each peer, and once for each kind of peer the table of "
             "weft_info --explain."},
    {"WEFT_STATS", "n", &ucs_setting_bool, FIELD(stats),
     .help = "Log what each worker sent by each transport and protocol, when it is destroyed or "
             "the process exits."},
    {"UCX_WARN_UNUSED_ENV_VARS", "y", &ucs_setting_bool, FIELD(warn_misspelt),
     .help = "Warn about an environment variable that looks like a misspelt setting."},
    {"UCX_SEG_SIZE", "8K", &ucs_setting_size_or_auto, FIELD(seg_size), .no_effect = true,
     .help = "No effect: each transport sizes its own buffers. It is checked and printed back."},
    {"UCX_SOCKADDR_TLS_PRIORITY", "tcp", &ucs_setting_connection_managers, FIELD(sockaddr_tls),
     .help = "How clients reach listeners, in the order to try: tcp (or sockcm), rdmacm, and * for "
             "both. TCP comes last unless it is excluded with ^tcp. The data takes the best "
             "transport either way."},
    {0},
};
