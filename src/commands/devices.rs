//! `kscan devices`

use kscan_rules::Level;
use kscan_runner::{Api, Device, Worker};

use super::confirm::{no_device, worker_command};
use crate::Outcome;
use crate::cli::DevicesArgs;
use crate::notice::Notice;
use crate::output::Terminal;
use crate::output::text::inert;

pub fn run(args: &DevicesArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let command = worker_command(&args.driver)?;
    let mut devices = Vec::new();
    let mut missing = Vec::new();
    for api in Api::ALL {
        // Drivers of different APIs can clash in one process, over the version of LLVM for one.
        match Worker::new(command.clone()).devices(api) {
            Ok(found) => devices.extend(found),
            Err(cause) => missing.push((api, cause)),
        }
    }
    if devices.is_empty() || !args.target && args.driver.device.is_none() {
        let level = if devices.is_empty() { Level::Error } else { Level::Note };
        terminal.print_notices(&missing.iter().map(|(api, cause)| no_device(level, *api, cause)).collect::<Vec<_>>());
    }
    if devices.is_empty() {
        return Ok(Outcome::Failed);
    }
    devices.sort_by_key(|device| !device.is_gpu);
    if let Some(text) = &args.driver.device {
        let names: Vec<_> = devices.iter().map(Device::to_string).collect();
        devices.retain(|device| device.matches(text));
        if devices.is_empty() {
            let notice = Notice::error(format!("no device has `{text}` in its name"));
            return Err(notice.with_note(format!("the devices are {}", names.join(", "))));
        }
    }
    terminal.print(&if args.target { target_table(&devices[0])? } else { devices.iter().map(row).collect() })?;
    Ok(Outcome::Clean)
}

fn row(device: &Device) -> String {
    format!("{:<8}{}  {}\n", device.api, if device.is_gpu { "GPU" } else { "CPU" }, inert(&device.name))
}

fn target_table(device: &Device) -> Result<String, Notice> {
    let table = toml::to_string(&device.target).map_err(Notice::error)?;
    Ok(format!("# {}\n[target]\n{table}", inert(&device.to_string())))
}
