// A window's map from a frame to the output.
//
// Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

namespace framedex {

using Box = std::array<double, 4>;  // x1, y1, x2, y2

inline Box overlap(const Box& one, const Box& other) {
    return {std::max(one[0], other[0]), std::max(one[1], other[1]), std::min(one[2], other[2]),
            std::min(one[3], other[3])};
}

// (x, y) goes to (a·x + b·y + c, d·x + e·y + f).
struct Affine {
    double a = 1, b = 0, c = 0, d = 0, e = 1, f = 0;

    static Affine scaling(double x, double y) { return {x, 0, 0, 0, y, 0}; }
    static Affine shift(double x, double y) { return {1, 0, x, 0, 1, y}; }

    bool is_turned() const { return b != 0 || d != 0; }
    bool is_identity() const { return !is_turned() && a == 1 && e == 1 && c == 0 && f == 0; }
    double x_scale() const { return std::hypot(a, d); }
    double y_scale() const { return std::hypot(b, e); }

    Affine inverse() const {
        const double area = a * e - b * d;
        return {e / area, -b / area, (b * f - c * e) / area, -d / area, a / area, (c * d - a * f) / area};
    }

    Affine then(const Affine& next) const {
        return {next.a * a + next.b * d, next.a * b + next.b * e, next.a * c + next.b * f + next.c,
                next.d * a + next.e * d, next.d * b + next.e * e, next.d * c + next.e * f + next.f};
    }

    // The smallest upright box around the moved one. Each term is least at one end of its axis.
    Box moved(const Box& box) const {
        const auto [x1, y1, x2, y2] = box;
        return {std::min(a * x1, a * x2) + std::min(b * y1, b * y2) + c,
                std::min(d * x1, d * x2) + std::min(e * y1, e * y2) + f,
                std::max(a * x1, a * x2) + std::max(b * y1, b * y2) + c,
                std::max(d * x1, d * x2) + std::max(e * y1, e * y2) + f};
    }
};

}  // namespace framedex
