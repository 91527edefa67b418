// SPDX-License-Identifier: MIT
/*
 * The steps of load.c on names, and on memory.
 *
 * stat, statfs, unlink, mkdir, rmdir, list, chdir, umount PATH
 * edit, replace PATH		open it for later steps; the same, emptied
 * rename PATH			to PATH.new
 * allocate BYTES, truncate BYTES, close	the open file
 * use MIB			write to each page of that much memory, the same each time
 * splinter MIB			take that much memory, and give back every other 64 KiB
 * huge MIB			write to each huge page of that much new memory
 * title TEXT			put that in place of the arguments
 */
#include <dirent.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

static char *arguments, *arguments_end;

static char *fresh_memory(long bytes, int advice)
{
	char *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(madvise(memory, bytes, advice), "madvise");
	return memory;
}

static void use(long bytes)
{
	static char *memory;

	memory = memory ?: fresh_memory(bytes, MADV_NOHUGEPAGE);
	for (long offset = 0; offset < bytes; offset += 4096)
		memory[offset]++;
}

static void splinter(long bytes)
{
	char *memory = fresh_memory(bytes, MADV_NOHUGEPAGE);

	must(madvise(memory, bytes, MADV_POPULATE_WRITE), "madvise");
	for (long offset = 0; offset < bytes; offset += 2 << 16)
		must(madvise(memory + offset, 1 << 16, MADV_DONTNEED), "madvise");
}

static void use_huge_pages(long bytes)
{
	char *memory = fresh_memory(bytes, MADV_HUGEPAGE);

	/* A read first would map the zero page, and the write would then copy a small one. */
	for (long offset = 0; offset < bytes; offset += 2 << 20)
		memory[offset] = 1;
}

/* False if the step is none of these. */
static bool do_chore(struct worker *self, const struct step *step)
{
	const char *path = step->text;
	char buffer[4096];

	if (is(step, "stat")) {
		must(stat(path, &(struct stat){}), path);
	} else if (is(step, "statfs")) {
		must(statfs(path, &(struct statfs){}), path);
	} else if (is(step, "unlink")) {
		must(unlink(path), path);
	} else if (is(step, "mkdir")) {
		must(mkdir(path, 0755), path);
	} else if (is(step, "rmdir")) {
		must(rmdir(path), path);
	} else if (is(step, "list")) {
		must(getdents64(must(open(path, O_RDONLY), path), buffer, sizeof(buffer)), path);
	} else if (is(step, "chdir")) {
		must(chdir(path), path);
	} else if (is(step, "umount")) {
		must(umount(path), path);
	} else if (is(step, "edit") || is(step, "replace")) {
		self->file = must(open(path, O_WRONLY | (is(step, "edit") ? 0 : O_TRUNC)), path);
	} else if (is(step, "rename")) {
		snprintf(buffer, sizeof(buffer), "%s.new", path);
		must(rename(path, buffer), path);
	} else if (is(step, "allocate")) {
		must(fallocate(self->file, 0, 0, step->number[0]), "fallocate");
	} else if (is(step, "truncate")) {
		must(ftruncate(self->file, step->number[0]), "ftruncate");
	} else if (is(step, "close")) {
		must(close(self->file), "close");
	} else if (is(step, "use")) {
		use(step->number[0] << 20);
	} else if (is(step, "splinter")) {
		splinter(step->number[0] << 20);
	} else if (is(step, "huge")) {
		use_huge_pages(step->number[0] << 20);
	} else if (is(step, "title")) {
		strncpy(arguments, path, arguments_end - arguments);
	} else {
		return false;
	}
	return true;
}
