/* The few things that sennet reads from PTX, a cubin or a fatbin before the driver gets it. */
#include <elf.h>

#include "runtime/kernel/library.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"

static bool elf_is_whole(const char *binary, size_t size) {
    Elf64_Ehdr header;
    if (size < sizeof header)
        return false;
    memcpy(&header, binary, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(Elf64_Shdr) ||
        !fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), size) ||
        !fits(header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, size))
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, binary + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type == SHT_PROGBITS && !fits(section.sh_offset, section.sh_size, size))
            return false;
    }
    return true;
}

static bool fatbin_is_whole(const char *binary, size_t size) {
    struct {
        uint32_t magic;
        uint16_t version, size;
        uint64_t body_size;
    } header;
    if (size < sizeof header)
        return false;
    memcpy(&header, binary, sizeof header);
    return fits(header.size, header.body_size, size);
}

sn_status check_binary(const void *binary, size_t size, bool *is_ptx) {
    if (size == 0)
        return fail(SN_INVALID_ARGUMENT, "the binary is empty");
    bool is_elf = size >= 4 && memcmp(binary, ELFMAG, 4) == 0;
    bool is_fatbin = size >= 4 && memcmp(binary, FATBIN_MAGIC, 4) == 0;
    if ((is_elf && !elf_is_whole(binary, size)) || (is_fatbin && !fatbin_is_whole(binary, size)))
        return fail(SN_INVALID_ARGUMENT, "the binary is cut short: its header describes more than %zu bytes", size);
    /* Anything else must be PTX. The driver knows other binary formats, but they contain pointers that it would
     * follow. */
    size_t text = strnlen(binary, size);
    *is_ptx = !is_elf && !is_fatbin;
    if (*is_ptx && (text < size - 1 || text < 8))
        return fail(SN_INVALID_ARGUMENT, "the binary is not a cubin, a fatbin, or PTX in ASCII or UTF-8");
    return SN_OK;
}

int ptx_target(const char *ptx) {
    const char *directive = strstr(ptx, ".target"), *name = directive ? strstr(directive, "sm_") : NULL;
    return name ? (int)smaller(strtoul(name + strlen("sm_"), NULL, 10), INT16_MAX) : 0;
}

size_t ptx_parameter_count(const char *ptx, const char *kernel) {
    size_t length = strlen(kernel), count = 0;
    const char *list = NULL;
    for (const char *at = ptx; (at = strstr(at, ".entry "));) {
        at += strlen(".entry ");
        if (strncmp(at, kernel, length) != 0 || at[length] != '(')
            continue;
        if (list)
            return SIZE_MAX;
        list = at + length;
    }
    for (; list && *list && *list != '/' && *list != ')'; list++)
        count += strncmp(list, ".param", strlen(".param")) == 0;
    return list && *list == ')' ? count : SIZE_MAX;
}
