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
    /// For each request, and again from the launch of its kernel.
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

#[derive(Serialize, Deserialize)]
enum Reply<T> {
    /// The kernel is compiled, so what goes wrong from here on is its doing.
    Launching,
    Done(T),
}

impl Worker {
    pub fn new(command: WorkerCommand) -> Self {
        Self { command, process: None }
    }

    /// The real GPUs come first. An error says why there is no device.
    pub fn devices(&mut self, api: Api) -> Result<Vec<Device>, String> {
        let listed: Result<Vec<Device>, String> =
            self.ask(&Request::Devices(api)).map_err(|failure| failure.to_string())?;
        let mut devices = listed?;
        devices.sort_by_key(|device| !device.is_gpu);
        if devices.is_empty() { Err("no driver has a device that kscan can use".to_owned()) } else { Ok(devices) }
    }

    pub fn run(&mut self, device: &Device, job: &Job) -> Result<Outcome, Failure> {
        let outcome: Result<Outcome, Failure> = self.ask(&Request::Run(device, job)).flatten();
        match &outcome {
            Err(Failure::Driver(_) | Failure::Crash(_)) => self.process = None,
            Ok(outcome) if self.command.is_verbose => eprintln!("kscan: the kernel ran for {:.3?}", outcome.duration),
            _ => {}
        }
        outcome
    }

    /// Ends the process, whose memory a kernel with no checks may have damaged.
    pub(crate) fn restart(&mut self) {
        self.process = None;
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<&Device, &Job>) -> Result<T, Failure> {
        let request = serde_json::to_vec(request).map_err(|cause| Failure::Unable(cause.to_string()))?;
        let started = self.process.take().map_or_else(|| Process::start(&self.command), Ok);
        let mut process =
            started.map_err(|cause| Failure::Driver(format!("cannot start a process for the driver: {cause}")))?;
        // If the process is gone, the wait for its reply says so.
        _ = process.requests.send(request);
        let limit = self.command.time_limit;
        let mut is_launched = false;
        loop {
            let reply = process.replies.recv_timeout(limit).map_err(|cause| match cause {
                RecvTimeoutError::Timeout if is_launched => Failure::Hang(limit),
                RecvTimeoutError::Timeout => Failure::Driver(format!("the driver gave no answer in {limit:?}")),
                RecvTimeoutError::Disconnected => {
                    let status = process.stop().map_or_else(|cause| cause.to_string(), |status| status.to_string());
                    if is_launched {
                        Failure::Crash(status)
                    } else {
                        Failure::Driver(format!("the driver crashed ({status})"))
                    }
                }
            })?;
            match serde_json::from_slice(&reply) {
                Ok(Reply::Launching) => is_launched = true,
                Ok(Reply::Done(answer)) => {
                    self.process = Some(process);
                    return Ok(answer);
                }
                Err(cause) => return Err(Failure::Driver(format!("the driver's answer is garbled: {cause}"))),
            }
        }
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
        let (requests, unsent) = mpsc::channel::<Vec<u8>>();
        let (received, replies) = mpsc::channel();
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
        match serde_json::from_str::<Request<Device, Job>>(&line)? {
            Request::Devices(api) => send(Reply::Done(driver::devices(api)))?,
            Request::Run(device, job) => {
                let opened = open.get_or_insert_with(|| driver::open(device.api, device.index)).as_mut();
                let opened = opened.map_err(|failure| failure.clone());
                // If the parent is gone, the next reply says so.
                let announce = || _ = send(Reply::<()>::Launching);
                send(Reply::Done(opened.and_then(|opened| driver::run(opened.as_mut(), &device, &job, &announce))))?;
            }
        }
    }
    Ok(())
}

fn send(reply: Reply<impl Serialize>) -> io::Result<()> {
    let reply = serde_json::to_vec(&reply)?;
    io::stdout().write_all(&[b"\n", REPLY_MARK, &reply, b"\n"].concat())
}
