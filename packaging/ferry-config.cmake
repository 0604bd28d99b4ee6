# find_package(ferry) gives:
#
#   ferry::ferry     the command
#   ferry::flags     the compiler flags that ferry recommends
#   ferry::gomp      the library, for a program that is to use ferry without the command
#   ferry_add_test(NAME name [TOOL run|check|profile] [OPTIONS option...] [LAUNCHER word...] COMMAND program [argument...])

get_filename_component(_ferry_prefix "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(_ferry_prefix "${_ferry_prefix}/../../../.." ABSOLUTE)

if(NOT TARGET ferry::ferry)
  add_executable(ferry::ferry IMPORTED)
  set_target_properties(ferry::ferry PROPERTIES IMPORTED_LOCATION "${_ferry_prefix}/bin/ferry")

  add_library(ferry::flags INTERFACE IMPORTED)
  # An older gfortran warns of these two, and does not need them.
  set(_ferry_folds "$<OR:$<COMPILE_LANGUAGE:C,CXX>,$<VERSION_GREATER_EQUAL:${CMAKE_Fortran_COMPILER_VERSION},15>>")
  set_target_properties(ferry::flags PROPERTIES
    INTERFACE_COMPILE_OPTIONS "-g;$<${_ferry_folds}:-fno-builtin-omp_is_initial_device;-fno-builtin-acc_on_device>"
    INTERFACE_LINK_OPTIONS "-foffload-options=-lgfortran;-foffload-options=-lm")
  unset(_ferry_folds)

  add_library(ferry::gomp SHARED IMPORTED)
  set_target_properties(ferry::gomp PROPERTIES
    IMPORTED_LOCATION "${_ferry_prefix}/lib/ferry/libgomp.so.1"
    IMPORTED_SONAME libgomp.so.1
    INTERFACE_LINK_LIBRARIES ferry::flags)
endif()
unset(_ferry_prefix)

function(ferry_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" "NAME;TOOL" "OPTIONS;LAUNCHER;COMMAND")
  if(NOT DEFINED test_NAME OR NOT DEFINED test_COMMAND OR DEFINED test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ferry_add_test needs NAME and COMMAND, and also takes TOOL, OPTIONS and LAUNCHER")
  endif()
  if(NOT DEFINED test_TOOL)
    set(test_TOOL check)
  endif()
  list(GET test_COMMAND 0 program)
  list(REMOVE_AT test_COMMAND 0)
  if(TARGET "${program}")
    set(program "$<TARGET_FILE:${program}>")
  endif()
  add_test(NAME "${test_NAME}"
    COMMAND ${test_LAUNCHER} "$<TARGET_FILE:ferry::ferry>" ${test_TOOL} ${test_OPTIONS} "${program}" ${test_COMMAND})
endfunction()
