/* A Lua script, embedded at build time.
 *
 * src/features/F/NAME.lua becomes `tl_script_NAME`, declared in "scripts.h". Files in a lua/ folder
 * are modules: the build puts each in place of its require("name").
 */
#ifndef TL_ENGINE_SCRIPT_H
#define TL_ENGINE_SCRIPT_H

#include "base/bytes.h"

typedef struct tl_script {
    tl_slice source;
    const char *sha1;
} tl_script;

#endif
