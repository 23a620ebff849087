# cmake -B build && cmake --build build && gradwire run -n 2 build/fit
#
# Add -DCMAKE_PREFIX_PATH=FOLDER if Gradwire is installed where CMake does not look.
cmake_minimum_required(VERSION 3.16)
project(Fit LANGUAGES CXX)

find_package(Gradwire 0.2 REQUIRED)

add_executable(fit fit.cpp)
target_compile_features(fit PRIVATE cxx_std_17)
target_link_libraries(fit PRIVATE Gradwire::gradwire)
