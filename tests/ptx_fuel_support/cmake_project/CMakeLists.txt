cmake_minimum_required(VERSION 3.20)
project(numbers LANGUAGES CXX CUDA)

# One program is compiled whole. The other calls a device function of a library, across a device link.
add_executable(whole whole.cu)

add_library(steps STATIC steps.cu)
add_executable(linked linked.cu)
set_target_properties(steps linked PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(linked PRIVATE steps)
