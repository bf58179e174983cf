#include "stand_ins.h"

#define DEFINE_STAND_IN(type, name, parameters, arguments)                                         \
    type(*_Atomic stand_in_for_##name) parameters;                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        type(*function) parameters = stand_in_for_##name;                                          \
        return (function ?: __real_##name)arguments;                                               \
    }
STAND_INS(DEFINE_STAND_IN)
