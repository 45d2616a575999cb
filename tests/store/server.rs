//! A Valkey or Redis server on loopback, with a folder of its own.

use std::{
    env, fs,
    io::{self, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use redis::FromRedisValue;
use tower_genai::BudgetStore;

pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) folder: PathBuf,
    command: Command,
    child: Child,
}

/// Finds a program, or says that the test is skipped. With `TOWER_GENAI_TESTS_SKIP_NOTHING` set, that is a failure.
pub(crate) fn program(names: &[&str]) -> Option<PathBuf> {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let found =
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).find(|it| it.is_file());
    if found.is_none() {
        assert!(env::var_os("TOWER_GENAI_TESTS_SKIP_NOTHING").is_none(), "{} is not installed", names[0]);
        // The harness hides what `eprintln!` writes in a test that passes.
        let test = thread::current().name().unwrap_or_default().to_owned();
        io::stderr().write_all(format!("skipped {test}: no {} on the PATH\n", names.join(" or ")).as_bytes()).unwrap();
    }
    found
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened that {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

impl Server {
    pub(crate) fn start() -> Option<Self> {
        Self::start_with(|_| {})
    }

    pub(crate) fn start_with(configure: impl FnOnce(&mut Command)) -> Option<Self> {
        let (mut command, port) = (Command::new(program(&["valkey-server", "redis-server"])?), free_port());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("store-{}-{port}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        configure(command.current_dir(&folder).stdout(Stdio::null()));
        let child = command.spawn().unwrap();
        let server = Self { port, folder, command, child };
        server.wait_until_up();
        Some(server)
    }

    /// Three nodes that share the slots.
    pub(crate) fn cluster() -> Option<[Self; 3]> {
        let node = |bus: &str| Self::start_with(|it| _ = it.args(["--cluster-enabled", "yes", "--cluster-port", bus]));
        let buses = [(); 3].map(|()| free_port().to_string());
        let nodes = [node(&buses[0])?, node(&buses[1])?, node(&buses[2])?];
        for (node, [first, last]) in nodes.iter().zip([["0", "5000"], ["5001", "10000"], ["10001", "16383"]]) {
            node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            node.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port.to_string(), &buses[0]]);
        }
        let is_whole = |node: &Self| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        wait_until("the cluster was whole", || nodes.iter().all(is_whole));
        Some(nodes)
    }

    fn wait_until_up(&self) {
        wait_until("the server listened", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) async fn connect(&self) -> BudgetStore {
        BudgetStore::connect(self.url()).await.unwrap()
    }

    #[track_caller]
    pub(crate) fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub(crate) fn signal(&self, name: &str) {
        signal(name, self.child.id());
    }

    pub(crate) fn kill(&mut self) {
        _ = self.child.kill();
        self.child.wait().unwrap();
    }

    /// Starts again on the same port, from whatever files are in the folder.
    pub(crate) fn restart(&mut self) {
        self.child = self.command.spawn().unwrap();
        self.wait_until_up();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        _ = fs::remove_dir_all(&self.folder);
    }
}
