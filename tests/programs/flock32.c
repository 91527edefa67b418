// SPDX-License-Identifier: MIT
/*
 * A 32-bit x86 program that needs no 32-bit C library. When a byte comes on standard input, it
 * locks the file that is open as descriptor 3.
 */
enum {
	EXIT = 1,
	READ = 3,
	FLOCK = 143,
	LOCK_EX = 2
};

static long call(long number, long first, long second, long third)
{
	__asm__ volatile("int $0x80"
			 : "+a"(number)
			 : "b"(first), "c"(second), "d"(third)
			 : "memory");
	return number;
}

void _start(void)
{
	char byte;

	call(READ, 0, (long)&byte, 1);
	call(EXIT, call(FLOCK, 3, LOCK_EX, 0), 0, 0);
}
