# A small project that uses kscan as the README describes: on compiled shaders, and on the program that embeds them.
cmake_minimum_required(VERSION 3.18)
project(blur C)

include(../../cmake/Kscan.cmake)
find_program(GLSLC glslc REQUIRED)
set(HALO 1 CACHE STRING "Elements that the tile has beyond the workgroup; 0 is a bug")

set(compile ${GLSLC} -g -O -DHALO=${HALO} ${CMAKE_CURRENT_SOURCE_DIR}/blur.comp)
add_custom_command(OUTPUT blur.spv COMMAND ${compile} -o blur.spv DEPENDS blur.comp VERBATIM)
add_custom_command(OUTPUT blur.inc COMMAND ${compile} -mfmt=num -o blur.inc DEPENDS blur.comp VERBATIM)

add_custom_target(shaders DEPENDS blur.spv)
kscan_scan(shaders FILES ${CMAKE_CURRENT_BINARY_DIR}/blur.spv DEVICE vulkan1.3 OPTIONS --deny warnings)

add_executable(app app.c blur.inc)
target_include_directories(app PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
kscan_scan(app)
