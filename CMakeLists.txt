cmake_minimum_required(VERSION 3.18...4.0)
project(framedex LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# A top-level module, so that it is also found when the packages are imported from a clone.
pybind11_add_module(_framedex native/module.cpp)
target_compile_features(_framedex PRIVATE cxx_std_17)
target_link_libraries(_framedex PRIVATE Threads::Threads)
# Fused multiply-adds would make a crop's geometry depend on the processor.
target_compile_options(_framedex PRIVATE -ffp-contract=off -Wall -Wextra)
install(TARGETS _framedex DESTINATION .)
