// Changing the colours of RGB images in place. `loader/paint/colour.py` chooses the changes and their amounts.
//
// Each rounds as OpenCV does, whose many short calls from Python would hold the GIL too long.
#pragma once

#include <cfloat>
#include <cmath>
#include <numeric>

#include "pixels.hpp"

namespace framedex::colour {

enum class Change : std::int8_t { none, brightness, contrast, saturation, hue, grey, solarise };

// One image's changes in order. An amount is a factor from 0 to 2, or for a hue, degrees from 0 to 360.
// To solarise, it is the lowest level that is inverted, over 256.
struct Changes {
    const Change* kinds;
    const double* amounts;
    std::ptrdiff_t count;
};

// An image with one channel after the other, so that compilers vectorise the loops below.
struct Planes {
    std::uint8_t *red, *green, *blue;
    std::ptrdiff_t size;
};

constexpr double luma[] = {0.299, 0.587, 0.114};

inline std::uint8_t clamped(std::int16_t level) {
    return std::min<std::int16_t>(std::max<std::int16_t>(level, 0), 255);
}

// To even. Adding 1.5 * 2^23 does that in a way that compilers vectorise.
inline std::int16_t rounded(float value) { return static_cast<std::int16_t>(value + 0x1.8p23f - 0x1.8p23f); }

inline void scale(Planes image, float factor, float offset) {
    std::transform(image.red, image.blue + image.size, image.red,
                   [=](std::uint8_t level) { return clamped(rounded(std::fma(float(level), factor, offset))); });
}

inline double mean_grey(Planes image) {
    const auto mean = [&](const std::uint8_t* plane) {
        constexpr std::ptrdiff_t run = 256;  // Its sum fits in 16 bits.
        std::int64_t sum = 0;
        for (std::ptrdiff_t at = 0; at < image.size; at += run) {
            sum += std::accumulate(plane + at, plane + std::min(at + run, image.size), std::uint16_t{0});
        }
        return double(sum) * (1.0 / double(image.size));
    };
    return mean(image.red) * luma[0] + mean(image.green) * luma[1] + mean(image.blue) * luma[2];
}

// Blend with each pixel's grey, with weights in 1024ths.
inline void saturate(Planes image, double factor) {
    std::int16_t shared[3], own[3];
    for (int channel = 0; channel < 3; ++channel) {
        shared[channel] = rounded(float((1 - factor) * luma[channel]) * 1024);
        own[channel] = rounded(float((1 - factor) * luma[channel] + factor) * 1024) - shared[channel];
    }
    for (std::ptrdiff_t at = 0; at < image.size; ++at) {
        const std::int16_t red = image.red[at], green = image.green[at], blue = image.blue[at];
        const int grey = red * shared[0] + green * shared[1] + blue * shared[2] + 512;
        image.red[at] = clamped((grey + red * own[0]) >> 10);
        image.green[at] = clamped((grey + green * own[1]) >> 10);
        image.blue[at] = clamped((grey + blue * own[2]) >> 10);
    }
}

// `yes` if `holds`, or else `no`. A branch would keep a loop from being vectorised.
inline std::int16_t either(bool holds, std::int16_t yes, std::int16_t no) { return no ^ ((yes ^ no) & -holds); }

// For a number below 12. One below 6 wraps around to a large byte when 6 is taken away.
inline std::uint8_t modulo_6(std::uint8_t number) { return std::min<std::uint8_t>(number, number - 6); }

// A turn keeps a pixel's greatest and least levels. It decides the one between, and which channel has which.
// That takes floating point, because 8 bits hold a hue only to within several grey levels.
inline void turn_hue(Planes image, float degrees) {
    constexpr std::ptrdiff_t run = 512;  // Each loop has its own width of numbers, and they meet in the cache.
    std::uint8_t most[run], range[run], between[run], sector[run];
    std::int16_t primary[run], lean[run];
    for (std::ptrdiff_t start = 0; start < image.size; start += run) {
        const std::ptrdiff_t count = std::min(run, image.size - start);
        std::uint8_t *const reds = image.red + start, *const greens = image.green + start,
                            *const blues = image.blue + start;
        for (std::ptrdiff_t at = 0; at < count; ++at) {
            const std::uint8_t red = reds[at], green = greens[at], blue = blues[at];
            const std::uint8_t high = std::max(red, std::max(green, blue));
            most[at] = high;
            range[at] = high - std::min(red, std::min(green, blue));
            primary[at] = either(red == high, either(green < blue, 360, 0), either(green == high, 120, 240));
            lean[at] = either(red == high, green - blue, either(green == high, blue - red, red - green));
        }
        for (std::ptrdiff_t at = 0; at < count; ++at) {
            const float value = most[at], spread = range[at], saturation = spread / (value + FLT_EPSILON);
            const float hue = std::fma(float(lean[at]), 60 / (spread + FLT_EPSILON), float(primary[at]));
            const float sixths = (hue + degrees) * (6.f / 360);
            const int whole = static_cast<int>(sixths);
            // The level between rises through each even sixth of the circle, and falls through each odd one.
            const float drop = std::abs(float(~whole & 1) - (sixths - float(whole)));
            between[at] = rounded(value * std::fma(-saturation, drop, 1.f));
            sector[at] = whole;
        }
        const auto fill = [&](std::uint8_t* plane, std::uint8_t to_own) {
            for (std::ptrdiff_t at = 0; at < count; ++at) {
                const std::uint8_t own = modulo_6(modulo_6(sector[at]) + to_own);  // It is greatest in 0 and 1.
                const std::uint8_t high = most[at], middle = between[at], low = high - range[at];
                plane[at] = either(own < 2, high, either(std::uint8_t(own - 3) < 2, low, middle));
            }
        };
        fill(reds, 1), fill(greens, 5), fill(blues, 3);
    }
}

// With the weights in 32768ths.
inline void turn_grey(Planes image) {
    for (std::ptrdiff_t at = 0; at < image.size; ++at) {
        const int grey = image.red[at] * 9798 + image.green[at] * 19235 + image.blue[at] * 3735;
        image.red[at] = image.green[at] = image.blue[at] = (grey + (1 << 14)) >> 15;
    }
}

inline void solarise(Planes image, std::int16_t lowest) {
    std::transform(image.red, image.blue + image.size, image.red,
                   [=](std::uint8_t level) { return std::uint8_t(either(level < lowest, level, 255 - level)); });
}

inline void apply_anywhere(std::uint8_t* rgb, Planes image, Changes changes) {
    for (std::ptrdiff_t at = 0; at < image.size; ++at) {
        image.red[at] = rgb[3 * at], image.green[at] = rgb[3 * at + 1], image.blue[at] = rgb[3 * at + 2];
    }
    for (std::ptrdiff_t at = 0; at < changes.count; ++at) {
        const Change kind = changes.kinds[at];
        const double amount = changes.amounts[at];
        if (kind == Change::brightness) scale(image, float(amount), 0);
        if (kind == Change::contrast) scale(image, float(amount), float((1 - amount) * mean_grey(image)));
        if (kind == Change::saturation) saturate(image, amount);
        if (kind == Change::hue) turn_hue(image, float(amount));
        if (kind == Change::grey) turn_grey(image);
        if (kind == Change::solarise) solarise(image, std::int16_t(amount * 256));
    }
    for (std::ptrdiff_t at = 0; at < image.size; ++at) {
        rgb[3 * at] = image.red[at], rgb[3 * at + 1] = image.green[at], rgb[3 * at + 2] = image.blue[at];
    }
}

#ifdef __x86_64__
// The same code with the same results, compiled for wider vectors.
[[gnu::target("avx2,fma"), gnu::flatten]] inline void apply_with_avx2(std::uint8_t* rgb, Planes image,
                                                                      Changes changes) {
    apply_anywhere(rgb, image, changes);
}
#endif

// `rgb` is `size` pixels without gaps.
inline void apply(std::uint8_t* rgb, std::ptrdiff_t size, Changes changes) {
    if (std::count(changes.kinds, changes.kinds + changes.count, Change::none) == changes.count) return;
    thread_local Bytes scratch;
    scratch.resize(std::max<std::size_t>(scratch.size(), 3 * size));
    const Planes image{scratch.data(), scratch.data() + size, scratch.data() + 2 * size, size};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return apply_with_avx2(rgb, image, changes);
#endif
    apply_anywhere(rgb, image, changes);
}

}  // namespace framedex::colour
