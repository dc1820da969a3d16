<%text># Written by `kreg export`. In another project: add_subdirectory(THIS_FOLDER), then link the library named below.
cmake_minimum_required(VERSION 3.13)</%text>
project(${name} C)
<%text>
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)

add_library(${PROJECT_NAME} STATIC src/model.c src/session.c src/run.c src/sizes.c src/programs.c src/choose.c
                                   src/floats.c src/opencl.c src/device.c src/compile.c src/support.c)
set_target_properties(${PROJECT_NAME} PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(${PROJECT_NAME} PUBLIC include)
target_link_libraries(${PROJECT_NAME} PUBLIC ${CMAKE_DL_LIBS})

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  add_executable(selftest src/selftest.c src/describe.c src/expected.c)
  target_compile_definitions(selftest PRIVATE KREG_DATA="${PROJECT_SOURCE_DIR}/data")
  target_link_libraries(selftest PRIVATE ${PROJECT_NAME} $<$<NOT:$<BOOL:${WIN32}>>:m>)
  enable_testing()
  add_test(NAME selftest COMMAND selftest)
endif()
</%text>
