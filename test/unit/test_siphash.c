#include "ucs/siphash.h"

#include <criterion/criterion.h>

#include <stdio.h>

/* From the authors' test vectors: the key is the bytes 0 to 15, and a message the bytes from 0 on.
 */
Test(siphash, gives_the_published_hashes)
{
    static const struct {
        size_t length;
        const char *hash;
    } vectors[] = {
        {0, "a3817f04ba25a8e66df67214c7550293"},  {1, "da87c1d86b99af44347659119b22fc45"},
        {2, "8177228da4a45dc7fca38bdef60affe4"},  {7, "a1f1ebbed8dbc153c0b84aa61ff08239"},
        {8, "3b62a9ba6258f5610f83e264f31497b4"},  {15, "5493e99933b0a8117e08ec0f97cfc3d9"},
        {16, "6ee2a4ca67b054bbfd3315bf85230577"}, {63, "5150d1772f50834a503e069a973fbd7c"},
    };
    uint8_t bytes[64];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = i;
    ucs_siphash_t key;
    memcpy(&key, bytes, sizeof(key));

    for (size_t i = 0; i < countof(vectors); i++) {
        ucs_siphash_t hash = ucs_siphash(key, bytes, vectors[i].length);
        char text[2 * sizeof(hash) + 1];
        for (size_t at = 0; at < sizeof(hash); at++)
            snprintf(text + 2 * at, 3, "%02x", ((const uint8_t *)&hash)[at]);
        cr_assert_str_eq(text, vectors[i].hash);
    }
}
