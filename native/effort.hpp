// What the current thread has spent on files here. `loader.running.counters` adds it to what Python has spent.
#pragma once

#include <chrono>
#include <cstdint>

namespace framedex {

struct Effort {
    double reading_s = 0, decoding_s = 0;
    std::int64_t bytes_read = 0, files_opened = 0;
};

inline thread_local Effort effort;

// Adds its own lifetime to a total.
class Timer {
  public:
    explicit Timer(double& seconds) : seconds_(seconds) {}
    ~Timer() { seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

  private:
    double& seconds_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace framedex
