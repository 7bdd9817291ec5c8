/* The commands of dsv4. Each gets the arguments after its name, and answers --help itself.
 * main reports a failure unless its message is empty, and checks that standard output was written.
 */
#ifndef DSV4_LAUNCHER_COMMANDS_H
#define DSV4_LAUNCHER_COMMANDS_H

#include "base/error.h"

typedef dsv4_status dsv4_command(int count, char *const *args, dsv4_error *err);

dsv4_command dsv4_run_command;
dsv4_command dsv4_submit_command;
dsv4_command dsv4_chat_command;
dsv4_command dsv4_sweep_command;
dsv4_command dsv4_node_command;
dsv4_command dsv4_report_command;
dsv4_command dsv4_tokenize_command;
dsv4_command dsv4_parse_command;
dsv4_command dsv4_plan_command;

#endif
