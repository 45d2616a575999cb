//! A copy of this program that makes calls when asked, for a side whose set-up cannot be taken back.

use std::{
    env,
    io::{self, Read, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

pub struct Worker {
    command: Command,
    /// Started on first use, to stay out of a profile of another row.
    child: Option<Child>,
}

impl Worker {
    pub fn new(set_up: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = Command::new(env::current_exe().expect("this program's path"));
        set_up(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { command, child: None }
    }

    /// Sends a number of calls, and waits for the time with which the worker answers.
    pub fn ask(&mut self, calls: usize) -> Duration {
        let child = self.child.get_or_insert_with(|| self.command.spawn().expect("a worker"));
        writeln!(child.stdin.as_mut().expect("a pipe"), "{calls}").expect("a running worker");
        let mut nanos = [0; 8];
        child.stdout.as_mut().expect("a pipe").read_exact(&mut nanos).expect("the worker's time");
        Duration::from_nanos(u64::from_le_bytes(nanos))
    }
}

impl Drop for Worker {
    /// Waiting closes the worker's input, which ends it.
    fn drop(&mut self) {
        _ = self.child.as_mut().map(Child::wait);
    }
}

/// The worker's end: answers each number of calls with a time, until its input closes.
pub fn answer_with(mut run: impl FnMut(usize) -> Duration) {
    for line in io::stdin().lines() {
        let time = run(line.expect("a line").parse().expect("a number of calls"));
        let mut output = io::stdout();
        output.write_all(&(time.as_nanos() as u64).to_le_bytes()).and_then(|()| output.flush()).expect("a pipe");
    }
}
