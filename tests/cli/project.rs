//! A scratch folder to run kscan in, and the inputs that several tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A Vulkan reduction that reads past its workgroup array, on line 25 of `kernel.comp`.
pub const REDUCE: &str = "glsl-reduce-first-stride";

/// A Vulkan kernel whose guard admits `index == n`, which is a warning.
pub const OFF_BY_ONE: &str = "glsl-particle-guard-off-by-one";

pub struct Project {
    folder: TempDir,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn case_folder(case: &str) -> PathBuf {
    checkout().join("corpus/cases").join(case)
}

pub fn case_file(case: &str, file: &str) -> Vec<u8> {
    fs::read(case_folder(case).join(file)).unwrap()
}

/// One build of a case's bug, whatever its format.
pub fn bug_of(case: &Path, build: &str) -> Option<Vec<u8>> {
    ["spv", "ptx"].iter().find_map(|extension| fs::read(case.join(format!("bug.{build}.{extension}"))).ok())
}

/// The entries of a folder, in order.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// A kernel whose last thread writes past a shared array. The store is on line 14, and on line 2 of `source`.
pub fn overflowing_ptx(kernel: &str, source: Option<&str>) -> String {
    let (location, file) = source.map_or_else(Default::default, |name| (".loc 1 2 5", format!(".file 1 \"{name}\"")));
    format!(
        ".version 8.0
.target sm_80
.address_size 64
.visible .entry {kernel}()
.reqntid 64, 1, 1
{{
    .shared .align 4 .b8 tile[256];
    .reg .b32 %r<5>;
    mov.u32 %r1, %tid.x;
    shl.b32 %r2, %r1, 2;
    mov.u32 %r3, tile;
    add.s32 %r4, %r3, %r2;
    {location}
    st.shared.u32 [%r4+4], %r1;
    ret;
}}
{file}
"
    )
}

/// A build of `tests/cli/arrays/arrays.comp`, such as `first.opt`.
pub fn arrays(build: &str) -> Vec<u8> {
    fs::read(checkout().join(format!("tests/cli/arrays/{build}.spv"))).unwrap()
}

/// Arguments are separated by spaces.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kscan"));
    command.current_dir(folder).args(arguments.split_whitespace()).stdin(Stdio::null());
    command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
    command
}

impl Project {
    pub fn new() -> Project {
        Project { folder: tempfile::tempdir().unwrap() }
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Project {
        let project = Project::new();
        project.write(name, content);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::in_folder(self.folder.path(), arguments)
    }

    /// Runs kscan after a line of `sh`, such as one that sets a limit.
    #[cfg(unix)]
    pub fn run_after(&self, setup: &str, arguments: &str) -> Run {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_kscan")]);
        Run::of(shell.current_dir(self.folder.path()))
    }

    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).json()
    }
}

impl Run {
    pub fn in_folder(folder: &Path, arguments: &str) -> Run {
        Run::of(&mut command(folder, arguments))
    }

    pub fn of(command: &mut Command) -> Run {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:#?}"))
    }

    /// Asserts the exit code, and that one of the two streams has `text`.
    #[track_caller]
    pub fn expect(&self, code: i32, text: &str) -> &Run {
        assert!(self.code == code && self.mentions(text), "expected exit {code} and {text:?}:\n{self}");
        self
    }

    #[track_caller]
    pub fn expect_no(&self, text: &str) -> &Run {
        assert!(!self.mentions(text), "did not expect {text:?}:\n{self}");
        self
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}{}exit {}", self.stdout, self.stderr, self.code)
    }
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}
