// Reused memory. Faulting in fresh pages can cost as much as decoding into them.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "python.hpp"

namespace framedex {

// Lends arrays, and takes one back only when every view of it and every tensor on it is gone. The GIL guards it.
class Pool : public std::enable_shared_from_this<Pool> {
  public:
    // `allocate(size)` gives a new block, as an array of at least that many bytes.
    explicit Pool(py::function allocate) : allocate_(std::move(allocate)) {}

    // Uninitialised.
    py::array array(const std::vector<py::ssize_t>& shape, const py::object& type) {
        const auto dtype = py::dtype::from_args(type);
        double bytes = static_cast<double>(dtype.itemsize());  // It cannot overflow.
        for (const py::ssize_t side : shape) bytes *= static_cast<double>(side);
        const bool holds_objects = dtype.flags() & 1;
        if (bytes < worth_reusing || bytes > impossible || holds_objects) return py::array(dtype, shape);

        py::array block = take(static_cast<py::ssize_t>(bytes));
        void* const data = block.mutable_data();
        const py::capsule loan(new Loan{weak_from_this(), std::move(block)}, give_back);
        return py::array(dtype, shape, data, loan);
    }

  private:
    static constexpr double worth_reusing = 1 << 16, impossible = 1e18;
    static constexpr std::int64_t idle_loans = 128;  // A block that this many loans passed over is freed.

    struct Loan {
        std::weak_ptr<Pool> pool;
        py::array block;
    };

    struct Free {
        std::int64_t since;  // the count of loans when it came back
        py::array block;
    };

    static void give_back(void* pointer) {
        const std::unique_ptr<Loan> loan(static_cast<Loan*>(pointer));
        // The latest goes first, being the likeliest to be in the cache.
        if (const auto pool = loan->pool.lock()) pool->free_.push_front({pool->loans_, std::move(loan->block)});
    }

    py::array take(py::ssize_t size) {
        ++loans_;
        while (!free_.empty() && free_.back().since < loans_ - idle_loans) {
            // Freeing may run Python, and so let another thread in. By then the list has to be whole again.
            const py::array idle = std::move(free_.back().block);
            free_.pop_back();
        }
        if (py::object block = remove_free(size, 3 * size)) return block;
        // A block that is a little too small makes way, or batches of varying sizes would keep one of each size.
        remove_free(size / 2, size);
        return allocate_(size);
    }

    // The latest free block of `least` to `most` bytes, or null.
    py::object remove_free(py::ssize_t least, py::ssize_t most) {
        const auto found = std::find_if(free_.begin(), free_.end(), [&](const Free& each) {
            return least <= each.block.size() && each.block.size() <= most;
        });
        if (found == free_.end()) return {};
        py::object block = std::move(found->block);
        free_.erase(found);
        return block;
    }

    py::function allocate_;
    std::int64_t loans_ = 0;
    std::deque<Free> free_;
};

}  // namespace framedex
