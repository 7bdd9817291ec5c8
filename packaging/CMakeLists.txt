# What comes with the programs, how it is installed, and the Debian package.

# Data lies beside the programs in the build's folder, and under share/dsv4 once installed.
function(dsv4_add_data folder pattern)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  foreach(file ${files})
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${PROJECT_BINARY_DIR}/${folder}/${name} COPYONLY NO_SOURCE_PERMISSIONS)
  endforeach()
  install(FILES ${files} DESTINATION ${CMAKE_INSTALL_DATADIR}/dsv4/${folder})
endfunction()
dsv4_add_data(toy-model demo/model/*)
dsv4_add_data(slurm slurm/*.sbatch)

install(TARGETS dsv4 dsv4-rank)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE TYPE DOC)
install(DIRECTORY ../docs TYPE DOC)
install(FILES ../demo/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/demo)
foreach(program dsv4 dsv4-rank)
  install(FILES completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()

set(modules ${CMAKE_INSTALL_DATADIR}/modulefiles/dsv4)
file(RELATIVE_PATH PREFIX_FROM_MODULES /prefix/${modules} /prefix)
configure_file(modulefile.in modulefile @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/modulefile RENAME ${PROJECT_VERSION} DESTINATION ${modules})

# The man pages are made from --help, which a cross build cannot run.
if(NOT CMAKE_CROSSCOMPILING)
  set(man ${PROJECT_BINARY_DIR}/man/man1)
  add_custom_command(OUTPUT ${man}/dsv4.1
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-man-pages $<TARGET_FILE_DIR:dsv4> ${man}
    DEPENDS dsv4 dsv4-rank make-man-pages help-to-man.awk
    COMMENT "Writing the man pages" VERBATIM)
  add_custom_target(man_pages ALL DEPENDS ${man}/dsv4.1)
  install(DIRECTORY ${man} TYPE MAN)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The dsv4 developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "run DeepSeek V4 and V4.1 on a cluster")
set(CPACK_PACKAGE_DESCRIPTION "dsv4 splits the model's layers between MPI ranks, one for each GPU or CPU node.
One request gives one answer, bit for bit, whatever the number of ranks.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if("${MPI_C_LIBRARIES}" MATCHES mpich)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS mpich)
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, slurm-client")
include(CPack)
