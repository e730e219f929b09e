// The numbers of Python's `random.Random(key)`, which is what a sample's augmentations are drawn from.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>
#include <utility>

#include "affine.hpp"

namespace framedex {

class Random {
  public:
    explicit Random(std::uint64_t key) : Random(Seeding{key}) {}

    std::uint32_t bits() { return static_cast<std::uint32_t>(twister_()); }

    // In [0, 1), from 53 bits.
    double uniform() {
        const std::uint64_t high = bits() >> 5, low = bits() >> 6;
        return std::ldexp(static_cast<double>(high << 26 | low), -53);
    }

    double within(double limit) { return -limit + 2 * limit * uniform(); }
    bool chance(double probability) { return uniform() < probability; }

    // Two independent normal numbers with this deviation.
    std::pair<double, double> normal_pair(double deviation) {
        const double angle = uniform() * (2 * pi), radius = std::sqrt(-2 * std::log(1 - uniform()));
        return {std::cos(angle) * radius * deviation, std::sin(angle) * radius * deviation};
    }

  private:
    // Matsumoto and Nishimura's seeding from an array, here the key's one or two words, as a seed sequence.
    struct Seeding {
        using result_type = std::uint32_t;
        std::uint64_t key;

        template <typename Word>
        void generate(Word* state, Word* end) const {
            const auto size = static_cast<std::uint32_t>(end - state);
            const auto spread = [&](std::uint32_t at) { return state[at - 1] ^ (state[at - 1] >> 30); };
            state[0] = 19650218;
            for (std::uint32_t at = 1; at < size; ++at) state[at] = 1812433253 * spread(at) + at;

            std::uint32_t at = 1;
            const auto stir = [&](std::uint32_t factor, std::uint32_t added) {
                state[at] = (state[at] ^ spread(at) * factor) + added;
                if (++at == size) {
                    state[0] = state[size - 1];
                    at = 1;
                }
            };
            for (std::uint32_t round = 0; round < size; ++round) {
                const std::uint32_t word = key >> 32 ? round % 2 : 0;
                stir(1664525, static_cast<std::uint32_t>(key >> 32 * word) + word);
            }
            for (std::uint32_t round = 1; round < size; ++round) stir(1566083941, -at);
            state[0] = 0x80000000;
        }
    };

    explicit Random(Seeding&& seeding) : twister_(seeding) {}

    std::mt19937 twister_;
};

}  // namespace framedex
