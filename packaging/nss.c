// Linked into the static binary. A static glibc would still load the plug-ins that the machine's
// nsswitch.conf names, and can crash in one that was built for another version. So it is held to
// the sources that are built in.

#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static build needs glibc 2.34 or later, which has `files` and `dns` built in"
#endif

__attribute__((constructor)) static void use_built_in_sources(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("services", "files");
}
