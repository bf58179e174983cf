/* The libucx wheel opens this library by name, and loads its bundled UCX if the name is missing.
 * Weft leaves signals alone, so there is nothing in it. */
typedef int translation_unit_is_not_empty_t;
