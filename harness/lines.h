/* Reading a text file line by line. */
#ifndef OPS_HARNESS_LINES_H
#define OPS_HARNESS_LINES_H

#include "harness/message.h"

enum { LONGEST_LINE = 1 << 16 };

/* `place` is "path:number". Returning false ends the reading. */
typedef bool (*line_visitor)(void *state, const char *line, const char *place);

/* Shows `visit` each line of a UTF-8 file, or of standard input for "-", without its end (LF, CRLF
 * or CR) or a byte-order mark. A failure's message starts with the place. */
bool read_lines(const char *path, line_visitor visit, void *state);

#endif
