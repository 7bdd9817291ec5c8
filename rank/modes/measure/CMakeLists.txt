add_library(dsv4_measure STATIC
  build.c environment.c interfaces.c inventory.c inventory_json.c links.c turns.c)
target_link_libraries(dsv4_measure PUBLIC dsv4_executor)

# Results name the commit that was built. Git's log of HEAD changes with every commit and checkout.
find_package(Git QUIET)
if(GIT_FOUND AND EXISTS ${PROJECT_SOURCE_DIR}/.git)
  function(ask_git answer)
    execute_process(COMMAND ${GIT_EXECUTABLE} ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${answer} ${output} PARENT_SCOPE)
  endfunction()
  ask_git(commit rev-parse --short HEAD)
  ask_git(commit_count rev-list --count HEAD)
  ask_git(git_dir rev-parse --absolute-git-dir)
  if(EXISTS ${git_dir}/logs/HEAD)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${git_dir}/logs/HEAD)
  endif()
endif()
if(NOT commit_count)
  set(commit unknown)
  set(commit_count 0)
endif()
set_property(SOURCE build.c PROPERTY COMPILE_DEFINITIONS
             DSV4_COMMIT="${commit}" DSV4_COMMIT_COUNT=${commit_count})
