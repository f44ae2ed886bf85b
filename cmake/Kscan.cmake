# kscan_scan(<target> [FILES <file>...] [LAUNCH <file>] [DEVICE <name or file>] [BASELINE <file>] [OPTIONS <option>...])
#
# Scans <target> each time that it is built, and fails the build on an error. With FILES, those are scanned in place
# of the target's own binary, which suits a custom target that compiles shaders. Relative paths start at the current
# source directory, where the search for kscan.toml starts too. Call it in the directory that defines <target>.

include_guard(GLOBAL)

find_program(KSCAN_EXECUTABLE kscan REQUIRED DOC "The kscan program")

function(kscan_scan target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LAUNCH;DEVICE;BASELINE" "FILES;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kscan_scan: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()

  if(NOT arg_FILES)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "UTILITY")
      message(FATAL_ERROR "kscan_scan: the custom target ${target} has no binary, so name its modules after FILES")
    endif()
    set(arg_FILES "$<TARGET_FILE:${target}>")
  endif()
  if(arg_LAUNCH)
    list(APPEND arg_OPTIONS --launch "${arg_LAUNCH}")
  endif()
  if(arg_DEVICE)
    list(APPEND arg_OPTIONS --target "${arg_DEVICE}")
  endif()
  if(arg_BASELINE)
    list(APPEND arg_OPTIONS --baseline "${arg_BASELINE}")
  endif()

  add_custom_command(
    TARGET ${target} POST_BUILD
    COMMAND "${KSCAN_EXECUTABLE}" ${arg_OPTIONS} --source-root "${CMAKE_SOURCE_DIR}" -- ${arg_FILES}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Scanning the GPU kernels of ${target}"
    VERBATIM)
endfunction()
