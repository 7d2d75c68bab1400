#include "support/check.h"

#include <stdlib.h>

#include "features/uv/image.h"

static tl_sketch *random_sketch(size_t ids, uint64_t *seed)
{
    tl_sketch *sketch = test_alloc(1, sizeof *sketch);
    for (size_t i = 0; i < ids; i++)
        tl_sketch_add(sketch, tl_cell_of_hash(test_random(seed)));
    return sketch;
}

static size_t assert_round_trip(const tl_sketch *sketch)
{
    char image[TL_IMAGE_DENSE];
    size_t size = tl_image_write(sketch, image);
    tl_sketch *read = test_alloc(1, sizeof *read);
    assert_true(tl_image_read(read, (tl_slice){image, size}));
    assert_memory_equal(read->ranks, sketch->ranks, TL_REGISTERS);
    assert_int_equal(read->used, sketch->used);
    free(read);
    return size;
}

static void every_cell_has_a_stand_in(void **state)
{
    (void)state;
    for (unsigned index = 0; index < TL_REGISTERS; index++) {
        for (unsigned rank = 1; rank <= TL_RANK_MAX; rank++) {
            tl_stand_in stand_in = tl_cell_stand_in((tl_cell){(uint16_t)index, (uint8_t)rank});
            tl_cell found = tl_cell_of((tl_slice){stand_in.id, sizeof stand_in.id});
            if (found.index != index || found.rank != rank)
                fail_msg("register %u, rank %u", index, rank);
        }
    }
}

static void images_are_sparse_while_small(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t ids = 0; ids < 200000; ids += 1 + ids / 4) {
        tl_sketch *sketch = random_sketch(ids, &seed);
        size_t size = assert_round_trip(sketch);
        if (ids < 1500)
            assert_in_range(size, 0, TL_MIN(TL_IMAGE_HEADER + 2 + 3 * ids, TL_IMAGE_SPARSE_MAX));
        if (ids > 2000)
            assert_int_equal(size, TL_IMAGE_DENSE);
        tl_sketch_clear(sketch);
        assert_int_equal(assert_round_trip(sketch), TL_IMAGE_HEADER + 2);
        free(sketch);
    }
}

static void runs_and_high_ranks_survive(void **state)
{
    (void)state;
    tl_sketch *sketch = test_alloc(1, sizeof *sketch);
    for (uint16_t index = 0; index < 9; index++) {
        tl_sketch_add(sketch, (tl_cell){index, 32});
        tl_sketch_add(sketch, (tl_cell){(uint16_t)(TL_REGISTERS - 1 - index), 1});
    }
    assert_int_equal(assert_round_trip(sketch), TL_IMAGE_HEADER + 3 + 2 + 3);
    tl_sketch_add(sketch, (tl_cell){100, 33});
    assert_int_equal(assert_round_trip(sketch), TL_IMAGE_DENSE);
    free(sketch);
}

static void damaged_images_are_refused(void **state)
{
    (void)state;
    uint64_t seed = 2;
    tl_sketch *sketch = random_sketch(300, &seed);
    char image[TL_IMAGE_DENSE + 1];
    size_t size = tl_image_write(sketch, image);
    for (size_t cut = 0; cut < size; cut++)
        assert_false(tl_image_read(sketch, (tl_slice){image, cut}));
    image[size] = (char)0x83;
    assert_false(tl_image_read(sketch, (tl_slice){image, size + 1}));

    image[4] = 0;
    memset(image + TL_IMAGE_HEADER, 0xff, TL_IMAGE_DENSE - TL_IMAGE_HEADER);
    assert_false(tl_image_read(sketch, (tl_slice){image, TL_IMAGE_DENSE}));
    free(sketch);
}

static void a_full_sketch_has_a_count(void **state)
{
    (void)state;
    tl_sketch *sketch = test_alloc(1, sizeof *sketch);
    for (size_t index = 0; index < TL_REGISTERS; index++)
        tl_sketch_add(sketch, (tl_cell){(uint16_t)index, TL_RANK_MAX});
    assert_int_equal(tl_sketch_count(sketch), INT64_MAX);
    free(sketch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cell_has_a_stand_in),
        cmocka_unit_test(images_are_sparse_while_small),
        cmocka_unit_test(runs_and_high_ranks_survive),
        cmocka_unit_test(damaged_images_are_refused),
        cmocka_unit_test(a_full_sketch_has_a_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
