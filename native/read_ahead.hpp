// Reading files before the painters need them, many at once, for as long as the disk is slow.
//
// A painter reads any file that no reader has begun, so nothing ever waits for a free thread or for memory. From a warm
// cache that is the cheapest way, and no reader starts.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <limits>
#include <mutex>
#include <system_error>
#include <thread>

#include "file.hpp"

namespace framedex {

class Readers;

// A file that a sample will need.
struct File {
    Source source;
    std::int64_t width = 0, height = 0;  // of a frame as the tables record it, or 0

    ~File();

    // Read it, or wait for the reader that has begun to. It is null after a failure. Call it without the GIL.
    std::unique_ptr<Contents> take();

  private:
    friend Readers;
    enum class State { queued, reading, read, taken };

    // Once `readers_` is set, its mutex guards the rest.
    std::shared_ptr<Readers> readers_;
    State state_ = State::queued;
    double top_ = std::numeric_limits<double>::infinity(), bottom_ = 0;
    std::unique_ptr<Contents> contents_;
    std::condition_variable is_read_;
};

class Readers : public std::enable_shared_from_this<Readers> {
  public:
    // No read begins while `most_bytes` wait to be taken, counting those under way.
    Readers(int most_threads, std::size_t most_bytes) : most_threads_(most_threads), most_bytes_(most_bytes) {}

    // Queue files that no other thread has yet. `rows` has for each the top and the bottom of the pixels wanted,
    // which are all that is read of a packed JPEG. A file may come several times, and null is passed over.
    void add(const std::vector<std::shared_ptr<File>>& files, const double* rows) {
        const std::lock_guard lock(mutex_);
        while (!queue_.empty() && queue_.front().expired()) queue_.pop_front();
        for (std::size_t at = 0; at < files.size(); ++at) {
            if (!files[at]) continue;
            File& file = *files[at];
            file.top_ = std::min(file.top_, rows[2 * at]);
            file.bottom_ = std::max(file.bottom_, rows[2 * at + 1]);
            if (!file.readers_) queue_.push_back(files[at]);
            file.readers_ = shared_from_this();
        }
        wake_readers();
    }

    // The threads end by themselves, so that a disk that hangs cannot hang the caller.
    void close() {
        if (is_forked()) return;
        const std::lock_guard lock(mutex_);
        is_closed_ = true;
        has_work_.notify_all();
    }

  private:
    friend File;
    using Clock = std::chrono::steady_clock;

    // A read from memory takes less than this. The excess adds up, and reading ahead goes on while the sum is large.
    static constexpr double allowed_s = 1e-4, allowed_s_per_byte = 1e-9;
    static constexpr double slow_from_s = 0.02, longest_counted_s = 0.01, most_excess_s = 0.1;

    // A child of `fork` has none of the threads, and may have a mutex that one of them held.
    bool is_forked() const { return getpid() != process_; }

    bool can_read() const {
        const std::size_t promised = held_bytes_ + (threads_ - idle_) * latest_bytes_;
        return excess_s_ >= slow_from_s && promised < most_bytes_ && !queue_.empty();
    }

    void wake_readers() {
        if (is_closed_ || !can_read()) return;
        if (idle_ > 0) return has_work_.notify_one();
        if (threads_ == most_threads_) return;
        try {
            std::thread([self = shared_from_this()] { self->work(); }).detach();
            ++threads_;
            ++idle_;
        } catch (const std::system_error&) {  // The process may have no more threads, so these have to do.
            most_threads_ = threads_;
        }
    }

    void work() {
        std::unique_lock lock(mutex_);
        while (has_work_.wait(lock, [&] { return is_closed_ || can_read(); }), !is_closed_) {
            std::shared_ptr<File> file = queue_.front().lock();
            queue_.pop_front();
            if (file && file->state_ == File::State::queued) {
                file->state_ = File::State::reading;
                --idle_;
                wake_readers();  // Each reader wakes the next, so there are only as many as the disk keeps busy.
                read_within_budget(*file, lock);
                file->state_ = File::State::read;
                file->is_read_.notify_all();
                ++idle_;
            }
            lock.unlock();  // Freeing a file takes the lock.
            file.reset();
            lock.lock();
        }
    }

    // `can_read` only guesses that a file is as large as the latest. Its own size shows once it is open.
    void read_within_budget(File& file, std::unique_lock<std::mutex>& lock) {
        std::size_t admitted = 0;
        Source source = file.source;
        source.admits = [&](std::size_t count) {
            const std::lock_guard again(mutex_);
            if (held_bytes_ >= most_bytes_) return false;
            held_bytes_ += count;
            admitted += count;
            return true;
        };
        file.contents_ = read(file, source, lock);
        held_bytes_ = held_bytes_ - admitted + (file.contents_ ? file.contents_->size() : 0);
    }

    std::unique_ptr<Contents> read(const File& file, const Source& source, std::unique_lock<std::mutex>& lock) {
        const double top = file.top_, bottom = file.bottom_;
        lock.unlock();
        const auto start = Clock::now();
        auto contents = Contents::read(source, top, bottom);
        const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
        lock.lock();
        if (contents) latest_bytes_ = contents->size();
        const double excess = seconds - allowed_s - allowed_s_per_byte * double(latest_bytes_);
        excess_s_ = std::clamp(excess_s_ + std::min(excess, longest_counted_s), 0.0, most_excess_s);
        return contents;
    }

    std::unique_ptr<Contents> take(File& file) {
        std::unique_lock lock(mutex_);
        file.is_read_.wait(lock, [&] { return file.state_ != File::State::reading; });
        auto contents = release(file);
        if (!contents) contents = read(file, file.source, lock);
        wake_readers();
        return contents;
    }

    std::unique_ptr<Contents> release(File& file) {
        file.state_ = File::State::taken;
        held_bytes_ -= file.contents_ ? file.contents_->size() : 0;
        return std::move(file.contents_);
    }

    const pid_t process_ = getpid();
    int most_threads_, threads_ = 0, idle_ = 0;
    std::size_t most_bytes_, held_bytes_ = 0, latest_bytes_ = 0;
    double excess_s_ = 0;
    bool is_closed_ = false;
    std::deque<std::weak_ptr<File>> queue_;
    std::mutex mutex_;
    std::condition_variable has_work_;
};

inline File::~File() {
    if (!contents_ || readers_->is_forked()) return;
    const std::lock_guard lock(readers_->mutex_);
    readers_->release(*this);
}

inline std::unique_ptr<Contents> File::take() {
    Timer timer(effort.reading_s);
    auto contents = readers_ && !readers_->is_forked() ? readers_->take(*this) : Contents::read(source, 0, 0);
    effort.bytes_read += contents ? contents->size() : 0;
    effort.files_opened += contents && !source.path.empty();
    return contents;
}

}  // namespace framedex
