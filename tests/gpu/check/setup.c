/* The scratch folder. Links in it give the programs and the fixtures short, plain names. */
#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/own_files.h"
#include "tests/gpu/check/check.h"

/* Any number of ranks on this host, as any user. An MPI other than Open MPI needs none. */
static const char *const SETTINGS[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
};

static dsv4_status link_to(const char *folder, const char *name, const char *suffix,
                           const char *link_folder, dsv4_error *err)
{
    dsv4_path link;
    char target[PATH_MAX + 64];
    snprintf(target, sizeof target, "%s/%s%s", folder, name, suffix);
    DSV4_TRY(dsv4_path_join(link_folder, name, &link, err));
    if (access(target, F_OK) != 0)
        return DSV4_REFUSE(err, "%s: %s", target, strerror(errno));
    return symlink(target, link.text) == 0
               ? DSV4_OK
               : DSV4_FAIL(err, "cannot link to %s: %s", target, strerror(errno));
}

static dsv4_status link_inputs(const check_flags *flags, const char *own_folder, dsv4_error *err)
{
    static const char *const PROGRAMS[] = {"dsv4-rank", "dsv4-kernel-tests", "dsv4-gpu-bench",
                                           "dsv4-drafters-tests", "dsv4-v41-tests"};
    for (size_t i = 0; i < DSV4_COUNT(PROGRAMS); i++)
        DSV4_TRY(link_to(flags->emulator ? flags->emulator : own_folder, PROGRAMS[i],
                         flags->emulator ? "-emu" : "", "bin", err));
    if (flags->fixtures) {
        DSV4_TRY(link_to(flags->fixtures, "v4-tiny", "", ".", err));
        DSV4_TRY(link_to(flags->fixtures, "v41-tiny", "", ".", err));
    }
    dsv4_path script;
    DSV4_TRY(dsv4_find_own_file("torch_baselines.py", &script, err));
    return link_to(dirname(script.text), "torch_baselines.py", "", ".", err);
}

static dsv4_status set_environment(const char *scratch, const char *own_folder, dsv4_error *err)
{
    dsv4_buffer path = {0};
    const char *before = getenv("PATH");
    dsv4_buffer_print(&path, "%s/bin:%s:%s", scratch, own_folder,
                      before ? before : "/usr/bin:/bin");
    bool set = !path.failed && setenv("PATH", path.data, 1) == 0 && unsetenv("DSV4_API_KEY") == 0;
    for (size_t i = 0; i < DSV4_COUNT(SETTINGS); i++)
        set &= setenv(SETTINGS[i][0], SETTINGS[i][1], 1) == 0;
    dsv4_buffer_free(&path);
    return set ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status enter_scratch(checker *c, dsv4_error *err)
{
    dsv4_path self, name;
    const char *temporary = getenv("TMPDIR");
    temporary = temporary && *temporary ? temporary : "/tmp";
    DSV4_TRY(dsv4_find_self(&self, err));
    DSV4_TRY(dsv4_path_join(temporary, "gpu-check-XXXXXX", &name, err));
    if (!mkdtemp(name.text) || !realpath(name.text, c->scratch.text) || chdir(name.text) != 0 ||
        mkdir("bin", 0700) != 0)
        return DSV4_FAIL(err, "cannot make a folder in %s: %s; set TMPDIR", temporary,
                         strerror(errno));
    const char *own_folder = dirname(self.text);
    DSV4_TRY(link_inputs(&c->flags, own_folder, err));
    return set_environment(c->scratch.text, own_folder, err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

void remove_scratch(const checker *c)
{
    if (c->scratch.text[0])
        nftw(c->scratch.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
