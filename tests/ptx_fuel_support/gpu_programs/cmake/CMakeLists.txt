cmake_minimum_required(VERSION 3.24)
project(sums CUDA)
add_executable(sums main.cu halve.cu)
