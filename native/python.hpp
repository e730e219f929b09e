// Leaving the interpreter for a while, and raising errors in it.
#pragma once

#include <pybind11/numpy.h>
#include <unistd.h>

#include <stdexcept>

namespace framedex {

namespace py = pybind11;

// Python sees a ValueError.
inline void require(bool holds, const char* rule) {
    if (!holds) throw std::invalid_argument(rule);
}

template <typename Work>
auto without_gil(Work&& work) {
    struct Released {
        PyThreadState* state = PyEval_SaveThread();

        ~Released() {
            try {
                PyEval_RestoreThread(state);
            } catch (...) {
                // An exiting Python ends a daemon thread by unwinding it. From a destructor, that would abort the
                // process.
                for (;;) pause();
            }
        }
    } released;
    return work();
}

}  // namespace framedex
