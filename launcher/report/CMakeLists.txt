# The style sheet is compiled in, as a list of its bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS style.css)
file(READ style.css style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style "${style}")
file(CONFIGURE OUTPUT style.inc CONTENT "${style}\n")

add_library(dsv4_report STATIC
  axis.c command.c comparison.c depth.c figures.c html.c latency.c line_chart.c machines.c marks.c
  overview.c page.c rank_time.c scaling.c study.c study_load.c study_series.c
  study_workloads.c)
target_include_directories(dsv4_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(dsv4_report PRIVATE dsv4_hdf5 dsv4_text m)
