dsv4_unit_test(start_timeout dsv4_base)

# The tests in job/ start it on several ranks.
add_executable(check_groups groups.c)
target_link_libraries(check_groups PRIVATE dsv4_comm)
