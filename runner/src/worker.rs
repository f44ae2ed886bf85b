//! The child process that talks to a driver, so that a crash or a hang is only an answer that does not come.
//!
//! Requests and replies are lines of JSON. Drivers and kernels print to the same output, so a reply has a mark.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Api, Device, Failure, Job, Outcome, driver};

const REPLY_MARK: &[u8] = b"kscan-reply ";

/// How to start a process that calls [`serve`].
#[derive(Clone)]
pub struct WorkerCommand {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// For each request.
    pub time_limit: Duration,
    /// Whether what drivers print, and how long each kernel ran, goes to standard error.
    pub is_verbose: bool,
}

/// Serves one device. The process starts when it is needed, and again after it has failed.
pub struct Worker {
    command: WorkerCommand,
    process: Option<Process>,
}

struct Process {
    child: Child,
    requests: Sender<Vec<u8>>,
    replies: Receiver<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
enum Request<D, J> {
    Devices(Api),
    Run(D, J),
}

impl Worker {
    pub fn new(command: WorkerCommand) -> Self {
        Self { command, process: None }
    }

    /// The real GPUs come first. An error says why there is no device.
    pub fn devices(&mut self, api: Api) -> Result<Vec<Device>, String> {
        let listed: Result<Vec<Device>, String> = self.ask(&Request::Devices(api))?;
        let mut devices = listed?;
        devices.sort_by_key(|device| !device.is_gpu);
        if devices.is_empty() { Err("no driver has a device that kscan can use".to_owned()) } else { Ok(devices) }
    }

    pub fn run(&mut self, device: &Device, job: &Job) -> Result<Outcome, Failure> {
        let outcome: Result<Outcome, _> =
            self.ask(&Request::Run(device, job)).unwrap_or_else(|cause| Err(Failure::Driver(cause)));
        match &outcome {
            Err(Failure::Driver(_)) => self.process = None,
            Ok(outcome) if self.command.is_verbose => eprintln!("kscan: the kernel ran for {:.3?}", outcome.duration),
            _ => {}
        }
        outcome
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<&Device, &Job>) -> Result<T, String> {
        let started = self.process.take().map_or_else(|| Process::start(&self.command), Ok);
        let mut process = started.map_err(|cause| format!("cannot start a process for the driver: {cause}"))?;
        // If the process is gone, the wait for its reply says so.
        _ = process.requests.send(serde_json::to_vec(request).map_err(|cause| cause.to_string())?);
        let reply = process.replies.recv_timeout(self.command.time_limit).map_err(|cause| match cause {
            RecvTimeoutError::Timeout => format!("the driver gave no answer in {:?}", self.command.time_limit),
            RecvTimeoutError::Disconnected => match process.stop() {
                Ok(status) => format!("the driver crashed ({status})"),
                Err(_) => "the driver crashed".to_owned(),
            },
        })?;
        self.process = Some(process);
        serde_json::from_slice(&reply).map_err(|cause| format!("the driver's answer is garbled: {cause}"))
    }
}

impl Process {
    fn start(command: &WorkerCommand) -> io::Result<Self> {
        let is_verbose = command.is_verbose;
        let mut child = Command::new(&command.program)
            .args(&command.arguments)
            .envs(command.environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(if is_verbose { Stdio::inherit() } else { Stdio::null() })
            .spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let ((requests, unsent), (received, replies)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        // Either pipe blocks when the process hangs, so each has a thread.
        std::thread::spawn(move || {
            unsent.iter().try_for_each(|line| input.write_all(&line).and_then(|()| writeln!(input)))
        });
        std::thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                match line.strip_prefix(REPLY_MARK) {
                    Some(reply) => _ = received.send(reply.to_vec()),
                    None if is_verbose && !line.is_empty() => eprintln!("{}", line.escape_ascii()),
                    None => {}
                }
            }
        });
        Ok(Self { child, requests, replies })
    }

    fn stop(&mut self) -> io::Result<std::process::ExitStatus> {
        self.child.kill().and_then(|()| self.child.wait())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

/// Answers requests on standard input until it ends.
pub fn serve() -> io::Result<()> {
    // A parent that is killed cannot stop a kernel that hangs, so the end of the input ends the process.
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).for_each(|line| _ = sender.send(line));
        std::process::exit(0)
    });
    let mut open = None;
    for line in lines {
        let reply = match serde_json::from_str::<Request<Device, Job>>(&line)? {
            Request::Devices(api) => serde_json::to_vec(&driver::devices(api)),
            Request::Run(device, job) => {
                let opened = open.get_or_insert_with(|| driver::open(device.api, device.index)).as_mut();
                let opened = opened.map_err(|failure| failure.clone());
                serde_json::to_vec(&opened.and_then(|opened| driver::run(opened.as_mut(), &device, &job)))
            }
        }?;
        io::stdout().write_all(&[b"\n", REPLY_MARK, &reply, b"\n"].concat())?;
    }
    Ok(())
}
