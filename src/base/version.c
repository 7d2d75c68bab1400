#include <tallis/common.h>

const char *tallis_version(void)
{
    return TALLIS_VERSION;
}
