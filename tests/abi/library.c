#include "tests/abi/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void *library;
static const char *image;

void library_open(const char *path) {
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (void)fprintf(stderr, "%s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    struct stat file;
    const int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &file) != 0 ||
        (image = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0)) == MAP_FAILED) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    close(descriptor);
}

void *library_symbol(const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        ck_abort_msg("the header declares %s, but the library does not export it", name);
    return symbol;
}

int library_each_export(void (*visit)(const char *name)) {
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    int count = 0;
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM)
            continue;
        const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
        const char *names = image + sections[table->sh_link].sh_offset;
        /* Local symbols come first, and an absolute one is the name of a version. */
        for (size_t i = table->sh_info; i < table->sh_size / sizeof *symbols; i++)
            if (symbols[i].st_shndx != SHN_UNDEF && symbols[i].st_shndx != SHN_ABS) {
                visit(names + symbols[i].st_name);
                count++;
            }
    }
    return count;
}

const abi_function *library_signature(const char *name) {
    for (int i = 0; i < abi_function_count; i++)
        if (SAME(abi_functions[i].name, name))
            return &abi_functions[i];
    return NULL;
}
