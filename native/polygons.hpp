// Polygons as masks in COCO's run-length encoding.
//
// COCO's masks are defined by outlines that are traced in fifths of a pixel. pycocotools visits every such step. Only
// the steps across the middle of a column matter, so computing just those gives the same mask in half the time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace framedex::polygons {

using Polygon = std::vector<double>;  // x, y, x, y, ...
using Position = std::int64_t;        // a pixel's number, counted down the columns

constexpr int steps_per_pixel = 5, middle_step = 2;
constexpr double farthest_point = 1 << 24;

inline int rounded(double value) { return static_cast<int>(value + 0.5); }

struct Point {
    int x, y;  // in steps
};

// Returns the smaller y of the two points of the traced edge that lie at `x` and `x + 1`.
inline int crossing(const Point& left, const Point& right, int x) {
    if (right.x - left.x >= std::abs(right.y - left.y)) {
        const double slope = double(right.y - left.y) / (right.x - left.x);
        return rounded(left.y + slope * (x - left.x + (slope < 0)));
    }
    const auto [top, bottom] = left.y < right.y ? std::pair(left, right) : std::pair(right, left);
    const double slope = double(bottom.x - top.x) / (bottom.y - top.y);
    const auto has_crossed = [&, top = top](int step) { return (rounded(top.x + slope * step) > x) == (slope > 0); };
    int step = static_cast<int>((x + 0.5 - top.x) / slope) + 1;  // Rounding decides among the nearest steps.
    while (has_crossed(step)) --step;
    return top.y + step;
}

// Returns, in order, the positions at which a walk down the columns enters and leaves the polygon.
inline std::vector<Position> borders(const Polygon& polygon, int width, int height) {
    const auto point = [&](std::size_t at) {
        return Point{rounded(steps_per_pixel * polygon[at]), rounded(steps_per_pixel * polygon[at + 1])};
    };
    const auto first_pixel_from = [](int step, int most) {
        return std::clamp((step - middle_step + steps_per_pixel - 1) / steps_per_pixel, 0, most);
    };
    std::vector<Position> found;
    for (std::size_t at = 0; at < polygon.size(); at += 2) {
        Point left = point(at), right = point((at + 2) % polygon.size());
        if (left.x > right.x) std::swap(left, right);
        for (int column = first_pixel_from(left.x, width); column < first_pixel_from(right.x, width); ++column) {
            const int y = crossing(left, right, column * steps_per_pixel + middle_step);
            found.push_back(Position{column} * height + first_pixel_from(y, height));
        }
    }
    std::sort(found.begin(), found.end());
    return found;
}

// Returns the lengths of the runs of 0 and 1 in turn, for the union of the polygons.
inline std::vector<Position> runs(const std::vector<Polygon>& polygons, int width, int height) {
    std::vector<std::pair<Position, Position>> spans;
    for (const Polygon& polygon : polygons) {
        const auto own = borders(polygon, width, height);
        for (std::size_t at = 1; at < own.size(); at += 2) {
            if (own[at - 1] < own[at]) spans.emplace_back(own[at - 1], own[at]);
        }
    }
    if (polygons.size() > 1) std::sort(spans.begin(), spans.end());
    std::vector<Position> lengths;
    Position reached = 0;
    for (const auto& [start, end] : spans) {
        if (lengths.empty() || start > reached) {
            lengths.insert(lengths.end(), {start - reached, end - start});
        } else {
            lengths.back() += std::max(end, reached) - reached;
        }
        reached = std::max(end, reached);
    }
    if (reached < Position{width} * height) lengths.push_back(Position{width} * height - reached);
    return lengths;
}

// Returns the runs as COCO's text, which `Rle.runs` describes and reads.
inline std::string compressed(const std::vector<Position>& runs) {
    std::string text;
    for (std::size_t at = 0; at < runs.size(); ++at) {
        Position rest = runs[at] - (at > 2 ? runs[at - 2] : 0);
        for (; rest < -16 || rest > 15; rest >>= 5) text += char('0' + 32 + (rest & 31));
        text += char('0' + (rest & 31));
    }
    return text;
}

inline std::string encode(std::vector<Polygon> polygons, int width, int height, int longest_outline) {
    // Like other loaders, this drops lines and odd counts.
    const auto is_partial = [](const Polygon& polygon) { return polygon.size() < 6 || polygon.size() % 2; };
    polygons.erase(std::remove_if(polygons.begin(), polygons.end(), is_partial), polygons.end());
    if (polygons.empty()) throw std::invalid_argument("none of its polygons has three whole points");
    double outline = 0;  // An edge that closes a polygon is no longer than the others together.
    double last[] = {polygons[0][0], polygons[0][1]};
    for (const Polygon& polygon : polygons) {
        for (std::size_t at = 0; at < polygon.size(); ++at) {
            outline += std::abs(polygon[at] - std::exchange(last[at % 2], polygon[at]));
            if (!(std::abs(polygon[at]) <= farthest_point && outline <= longest_outline)) {
                throw std::invalid_argument("its polygons are not finite, or longer than " +
                                            std::to_string(longest_outline) + " pixels");
            }
        }
    }
    return compressed(runs(polygons, width, height));
}

}  // namespace framedex::polygons
