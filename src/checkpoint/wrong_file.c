#include "checkpoint/wrong_file.h"

#define CONVERT "use the model's .safetensors files, or convert it with the safetensors package"
#define UNPACK "unpack it first"
#define SAVE_AS_UTF8 "save it as UTF-8"
#define MARK(text) text, sizeof(text) - 1

static const struct kind {
    const char *mark;
    size_t size;
    const char *name, *remedy;
} kinds[] = {
    {MARK("PK\3\4"), "a zip archive, such as torch.save() writes around a pickle", CONVERT},
    {MARK("\x80\2"), "a Python pickle", CONVERT},
    {MARK("\x80\3"), "a Python pickle", CONVERT},
    {MARK("\x80\4"), "a Python pickle", CONVERT},
    {MARK("\x80\5"), "a Python pickle", CONVERT},
    {MARK("GGUF"), "a GGUF file", "download the model's .safetensors files instead"},
    {MARK("\x93NUMPY"), "a NumPy .npy file", CONVERT},
    {MARK("\x89HDF"), "an HDF5 file", CONVERT},
    {MARK("\x1f\x8b"), "compressed with gzip", UNPACK},
    {MARK("\x28\xb5\x2f\xfd"), "compressed with zstd", UNPACK},
    {MARK("\3757zXZ"), "compressed with xz", UNPACK},
    {MARK("BZh"), "compressed with bzip2", UNPACK},
    {MARK("version https://git-lfs"), "a Git LFS pointer to a large file", "fetch the file with `git lfs pull`"},
    {MARK("/annex/objects/"), "a git-annex pointer to a large file", "fetch the file with `git annex get`"},
    {MARK("\xff\xfe\0\0"), "text in UTF-32", SAVE_AS_UTF8},
    {MARK("\0\0\xfe\xff"), "text in UTF-32", SAVE_AS_UTF8},
    {MARK("\xff\xfe"), "text in UTF-16", SAVE_AS_UTF8},
    {MARK("\xfe\xff"), "text in UTF-16", SAVE_AS_UTF8},
    {MARK("\0\0\0\0\0\0\0\0\0\0\0\0"), "filled with zeros, as by a download that never began", "download it again"},
};

static bool is_text(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\r' && bytes[i] != '\n')
            return false;
    return true;
}

/* A failed download often leaves the server's answer, so this quotes the start of the text. */
static sn_status refuse_text(const char *path, const char *expected, const char *bytes, size_t size) {
    char sample[SAMPLE_SIZE + 1] = "";
    memcpy(sample, bytes, size);
    const char *start = sample + strspn(sample, "\xef\xbb\xbf \t\r\n");
    const char *name = *start == '<' ? "a web page (HTML or XML)" : *start == '{' ? "JSON text" : "text";
    explain("\"%s\" is not %s: it seems to be %s, which begins `%.*s`; ", path, expected, name,
            (int)smaller(strcspn(start, "\r\n"), 100), start);
    if (*start == '{')
        explain_more("if it is a sharded model's index, its name must end in .json, and otherwise ");
    explain_more("download it again, from the file's own address and with any login that it needs");
    return SN_BAD_MESSAGE;
}

sn_status refuse_known_kind(const char *path, const char *expected, const char *bytes, size_t size) {
    if (size == 0)
        return fail(SN_BAD_MESSAGE, "\"%s\" is not %s: it is empty, with 0 bytes; download it again", path, expected);
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (size >= kind->size && memcmp(bytes, kind->mark, kind->size) == 0)
            return fail(SN_BAD_MESSAGE, "\"%s\" is not %s: it seems to be %s; %s", path, expected, kind->name,
                        kind->remedy);
    size = smaller(size, SAMPLE_SIZE);
    return size > 1 && is_text(bytes, size) ? refuse_text(path, expected, bytes, size) : SN_OK;
}
