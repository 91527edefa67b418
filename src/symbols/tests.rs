//! Real stacks, read with ptrace from programs that these tests build and start.

use std::fs;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use super::*;

const C: &str = r#"
#include <signal.h>
#include <unistd.h>
volatile int sink;
static inline __attribute__((always_inline)) void flush_log(void) { kill(getpid(), SIGSTOP); sink++; }
__attribute__((noinline)) void commit_order(void) { flush_log(); sink++; }
__attribute__((noinline)) void handle_request(int depth) {
    volatile char room[1000];
    room[0] = 1;
    if (depth) handle_request(depth - 1); else commit_order();
    sink += room[0];
}
int main(void) { handle_request(DEPTH); return sink; }
"#;

const CPP: &str = r#"
#include <signal.h>
volatile int sink;
namespace shop { struct Orders { __attribute__((noinline)) static void commit(int); }; }
void shop::Orders::commit(int n) { raise(SIGSTOP); sink += n; }
int main() { shop::Orders::commit(sink); return sink; }
"#;

const RUST: &str = r#"
unsafe extern "C" { fn raise(signal: i32) -> i32; }
#[inline(never)] fn commit_order() { std::hint::black_box(unsafe { raise(19) }); }
#[inline(never)] fn handle_request() { commit_order(); std::hint::black_box(1); }
fn main() { handle_request(); std::hint::black_box(2); }
"#;

/// A program that has stopped itself.
struct Stopped {
    child: Child,
    folder: tempfile::TempDir,
}

impl Stopped {
    fn c(flags: &str) -> Self {
        Self::build("shop.c", C, &format!("cc -O2 -fomit-frame-pointer -DDEPTH=0 {flags}"))
    }

    fn build(file: &str, source: &str, compiler: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), source).unwrap();
        let (compiler, afterwards) = compiler.split_once(';').unwrap_or((compiler, "true"));
        let script = format!("set -e; {compiler} {file} -o shop; {afterwards}");
        let built = Command::new("sh").args(["-c", &script]).current_dir(&folder).status();
        assert!(built.unwrap().success(), "{script}");

        let mut command = Command::new(folder.path().join("shop"));
        let trace_me = || {
            // SAFETY: this request takes no pointers.
            unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, which is safe after a fork.
        let child = unsafe { command.pre_exec(trace_me) }.spawn().unwrap();
        let pid = child.id() as i32;
        let mut status = 0;
        // SAFETY: `status` outlives the calls, and the ptrace request takes no pointers.
        unsafe {
            libc::waitpid(pid, &mut status, 0);
            libc::ptrace(libc::PTRACE_CONT, pid, 0usize, 0usize);
            libc::waitpid(pid, &mut status, 0);
        }
        assert_eq!(libc::WSTOPSIG(status), libc::SIGSTOP);
        Self { child, folder }
    }

    fn raw(&self) -> RawStack {
        let pid = self.child.id();
        let mut words = [0u64; 34];
        let mut buffer =
            libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel writes at most `iov_len` bytes to `words`.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, pid, set, &mut buffer) }, 0);
        let places = if cfg!(target_arch = "x86_64") { [16, 19, 4, 33] } else { [32, 31, 29, 30] };
        let [ip, sp, fp, lr] = places.map(|place| words[place]);

        let mut bytes = vec![0; 32 << 10];
        let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
        let length = memory.read_at(&mut bytes, sp).unwrap();
        bytes.truncate(length);
        let kernel = vec![Frame { function: Some("schedule".into()), ..Frame::default() }];
        let process = Process { pid: Some(pid), born: 0 };
        RawStack { process, generation: 1, ip, sp, fp, lr, bytes, kernel }
    }

    fn stack(&self) -> Stack {
        answer(Symbols::start(), self.raw())
    }

    /// Ends the program once `Symbols` has seen it.
    fn mapped_and_killed(&mut self) -> (Symbols, RawStack) {
        let (symbols, raw) = (Symbols::start(), self.raw());
        symbols.map(raw.process, raw.generation);
        // Requests are served in order, so this one's answer shows that the mapping is done.
        symbols.resolve(StackId(0), nobody(self.raw()));
        while symbols.ready().next().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        (symbols, raw)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn nobody(raw: RawStack) -> RawStack {
    RawStack { process: Process { pid: None, born: 0 }, ..raw }
}

fn answer(symbols: Symbols, raw: RawStack) -> Stack {
    symbols.resolve(StackId(7), raw);
    let [(id, stack)] = symbols.finish().try_into().unwrap();
    assert_eq!((id, stack.kernel[0].function.as_deref()), (StackId(7), Some("schedule")));
    stack
}

#[track_caller]
fn assert_whole(stack: &Stack, chain: &[&str]) {
    let names: Vec<_> = stack.user.iter().map(|f| f.function.as_deref().unwrap_or("?")).collect();
    assert!(names.windows(chain.len()).any(|part| part == chain), "{names:?}");
    assert!(!stack.truncated, "{names:?}");
}

const CALLERS: &[&str] = &["commit_order", "handle_request", "main"];

#[test]
fn c_without_frame_pointers_unwinds_however_it_was_linked() {
    for flags in ["", "-no-pie", "-static", "-g -fno-asynchronous-unwind-tables", "-g -gz"] {
        assert_whole(&Stopped::c(flags).stack(), CALLERS);
    }
}

#[test]
fn debug_information_gives_inlined_frames_and_the_lines_of_the_calls() {
    let stack = Stopped::c("-g").stack();
    let in_source = |frame: &&Frame| frame.file.as_ref().is_some_and(|f| f.ends_with("/shop.c"));
    let frames = stack.user.iter().filter(in_source);
    let lines: Vec<_> = frames.map(|f| (f.function.as_deref().unwrap(), f.line.unwrap())).collect();
    assert_eq!(
        lines,
        [("flush_log", 5), ("commit_order", 6), ("handle_request", 10), ("main", 13)]
    );
}

#[test]
fn cpp_and_rust_names_are_demangled() {
    let cpp = Stopped::build("shop.cpp", CPP, "c++ -O2");
    assert_whole(&cpp.stack(), &["shop::Orders::commit(int)", "main"]);
    let rust = Stopped::build("shop.rs", RUST, "rustc -O");
    assert_whole(&rust.stack(), &["shop::commit_order", "shop::handle_request", "shop::main"]);
}

#[test]
fn a_stack_resolves_after_its_process_and_its_binary_have_gone() {
    let mut program = Stopped::c("-g");
    let (symbols, raw) = program.mapped_and_killed();
    drop(program);
    assert_whole(&answer(symbols, RawStack { generation: 2, ..raw }), CALLERS);
}

#[test]
fn a_binary_that_was_written_over_gives_no_names() {
    let mut program = Stopped::c("");
    let (symbols, raw) = program.mapped_and_killed();
    let path = program.folder.path().join("shop");
    fs::write(&path, [fs::read(&path).unwrap(), vec![0]].concat()).unwrap();
    let stack = answer(symbols, raw);
    assert!(stack.truncated);
    assert_eq!(stack.user[1].function, None);
}

#[test]
fn a_stripped_binary_gives_its_path_and_offsets() {
    let stack = Stopped::c("-s").stack();
    assert!(!stack.truncated);
    for frame in &stack.user[1..4] {
        assert!(frame.function.is_none() && frame.offset.is_some(), "{frame:?}");
        assert!(frame.module.as_ref().unwrap().ends_with("/shop"));
    }
}

/// As Fedora and RHEL ship theirs.
#[test]
fn a_stripped_binary_with_compressed_symbols_gives_names() {
    let pack = "; objcopy --only-keep-debug shop mini; xz mini; strip shop; \
                objcopy --add-section .gnu_debugdata=mini.xz shop";
    assert_whole(&Stopped::c(pack).stack(), CALLERS);
}

#[test]
fn a_stack_that_cannot_be_followed_to_its_end_is_marked() {
    let deep = Stopped::c("-UDEPTH -DDEPTH=100").stack();
    assert!(deep.truncated && deep.user.len() > 30, "{deep:?}");
    assert!(deep.user[2..].iter().all(|frame| frame.function.as_deref() == Some("handle_request")));

    let no_tables = Stopped::c("-fno-asynchronous-unwind-tables -fno-unwind-tables");
    assert!(answer(Symbols::start(), RawStack { fp: 0, ..no_tables.raw() }).truncated);
}

#[test]
fn every_stack_is_answered_once_past_the_queue_limit() {
    let (program, symbols) = (Stopped::c(""), Symbols::start());
    let count = MAX_PENDING as u32 + 50;
    (0..count).for_each(|id| symbols.resolve(StackId(id), program.raw()));
    let mut answers: Vec<_> = symbols.ready().collect();
    answers.extend(symbols.finish());
    answers.sort_by_key(|(id, _)| *id);
    assert!(answers.iter().map(|(id, _)| id.0).eq(0..count));
    assert!(answers.iter().all(|(_, stack)| stack.kernel.len() == 1));
    assert_eq!(answers.iter().filter(|(_, stack)| stack.truncated).count(), 50);
}

#[test]
fn the_vdso_has_unwind_tables() {
    let vdso = binary::Binary::vdso().unwrap();
    assert_eq!(unwind::UnwindTables::read(&vdso.path()).unwrap().address(64), Some(64));
}
