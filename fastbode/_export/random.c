/* Random numbers for `n` items, which is TILE or 1. Each is a function of the seed and its item alone. */

#define EACH_ITEM for (int lane = 0; lane < n; lane++)

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with the counter (item, 0, block). */
INLINE void philox(int n, uint64_t seed, uint64_t first_item, uint32_t block, uint32_t words[4][TILE]) {
    uint32_t low_key = (uint32_t)seed, high_key = (uint32_t)(seed >> 32);
    EACH_ITEM {
        const uint64_t item = first_item + (uint64_t)lane;
        words[0][lane] = (uint32_t)item, words[1][lane] = (uint32_t)(item >> 32);
        words[2][lane] = 0, words[3][lane] = block;
    }
    for (int pass = 0; pass < 10; pass++, low_key += 0x9E3779B9u, high_key += 0xBB67AE85u) {
        EACH_ITEM {
            const uint64_t first = (uint64_t)words[0][lane] * 0xD2511F53u;
            const uint64_t second = (uint64_t)words[2][lane] * 0xCD9E8D57u;
            words[0][lane] = (uint32_t)(second >> 32) ^ words[1][lane] ^ low_key;
            words[2][lane] = (uint32_t)(first >> 32) ^ words[3][lane] ^ high_key;
            words[1][lane] = (uint32_t)second, words[3][lane] = (uint32_t)first;
        }
    }
}

INLINE float uniform(uint32_t word) { return ((float)(int32_t)(word >> 1) + 0.5f) * (1.0f / 2147483648.0f); }

/* Two rows of normals from two rows of words. */
INLINE void to_normals(int n, uint32_t (*RESTRICT words)[TILE], float (*RESTRICT normals)[TILE]) {
    EACH_ITEM normal_pair(uniform(words[0][lane]), uniform(words[1][lane]), &normals[0][lane], &normals[1][lane]);
}

/* Write `count` rows of normals, rounded up to a pair, and two rows of words that had no part in them. */
INLINE void draw_noise(int n, uint64_t seed, uint64_t first_item, int count, float (*normals)[TILE],
                       uint32_t spare[2][TILE]) {
    uint32_t words[4][TILE];
    for (int row = 0; row < count; row += 2) {
        const int is_second_half = row > 0 && row % 4 == 0;
        if (!is_second_half) philox(n, seed, first_item, (uint32_t)(row + 2) / 4, words);
        if (row == 0) memcpy(spare, words + 2, 2 * sizeof *words);
        to_normals(n, words + 2 * is_second_half, normals + row);
    }
}

/* What turns normals into a Student-t, and 1 where inverse_df is 0. An attempt fails under 1 time in 20,
 * so 64 never run out. */
INLINE void draw_stretch(int n, uint64_t seed, uint64_t first_item, const float *RESTRICT inverse_df,
                         float *RESTRICT stretch) {
    int is_pending[TILE], n_pending = 0;
    EACH_ITEM stretch[lane] = 1, n_pending += is_pending[lane] = inverse_df[lane] > 0;
    for (uint32_t attempt = 0; n_pending && attempt < 64; attempt++) {
        uint32_t words[4][TILE];
        float normals[2][TILE];
        philox(n, seed, first_item, GAMMA_BLOCK + attempt, words);
        to_normals(n, words, normals);
        n_pending = 0;
        EACH_ITEM {
            int counts;
            float found;
            const float accepting = uniform(words[2][lane]), boosting = uniform(words[3][lane]);
            try_stretch(inverse_df[lane], normals[0][lane], accepting, boosting, &counts, &found);
            stretch[lane] = select_float(is_pending[lane] & counts, found, stretch[lane]);
            n_pending += is_pending[lane] &= !counts;
        }
    }
}

/* The first of `size` cumulative weights that reaches the word's uniform, or the last. */
INLINE long pick(uint32_t word, const double *cumulative, long size) {
    const double target = (word + 0.5) * (1 / 4294967296.0);
    long low = 0;
    for (; size > 1; size -= size / 2) low += size / 2 * (cumulative[low + size / 2 - 1] < target);
    return low;
}
