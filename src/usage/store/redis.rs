//! Redis and Valkey as a backend.

use std::{error::Error, sync::LazyLock};

use redis::{
    Client, ConnectionAddr, ConnectionInfo, ConnectionLike, RedisResult, Script, Value, cluster::ClusterClient,
};

use super::{Backend, Request, Response, StoreError, worker::TIMEOUT};

type AnyConnection = Box<dyn ConnectionLike + Send>;

/// The version of the stored format. It is in every key.
const VERSION: &str = "v1";

/// A Redis or Valkey server, or a cluster of them, for [`BudgetStore::new`](crate::BudgetStore::new).
/// See `docs/budgets.md`.
///
/// ```no_run
/// use tower_genai::{BudgetStore, usage::store::Redis};
///
/// let store = BudgetStore::new(Redis::open("redis://budgets:6379")?.namespace("support"))?;
/// # Ok::<(), tower::BoxError>(())
/// ```
pub struct Redis {
    client: Client,
    prefix: String,
    connection: Option<AnyConnection>,
    /// The nodes of a cluster, any of which will do if the URL's is down.
    nodes: Vec<ConnectionInfo>,
}

crate::model::opaque_debug!(Redis);

impl Redis {
    /// Takes a URL such as `redis://:password@host:6379/0`, which may be that of any node of a cluster.
    ///
    /// `rediss://` is TLS, which needs the feature `redis-tls` and trusts the system's roots or `SSL_CERT_FILE`.
    ///
    /// # Errors
    ///
    /// If the URL cannot be used. Nothing is sent yet.
    pub fn open(url: impl AsRef<str>) -> Result<Self, StoreError> {
        let url = url.as_ref().trim();
        let is_tls =
            url.split_once("://").is_some_and(|(scheme, _)| matches!(&*scheme.to_lowercase(), "rediss" | "valkeys"));
        let client = Client::open(url).map_err(|error| match is_tls && !cfg!(feature = "redis-tls") {
            true => StoreError::new("URL", "TLS needs the `redis-tls` feature of tower-genai"),
            false => StoreError::new("URL", error),
        })?;
        // rustls panics if an application has turned on two providers and chosen neither.
        #[cfg(feature = "redis-tls")]
        is_tls.then(|| rustls::crypto::aws_lc_rs::default_provider().install_default());
        Ok(Self { client, prefix: String::new(), connection: None, nodes: Vec::new() }.namespace("tower-genai"))
    }

    /// Keeps these budgets apart from those of other applications. The default is `tower-genai`.
    ///
    /// The namespace is the keys' hash tag, so a cluster keeps all of its budgets on one node.
    #[must_use]
    pub fn namespace(self, namespace: impl AsRef<str>) -> Self {
        Self { prefix: format!("{{{}/{VERSION}}}:", namespace.as_ref().replace(['{', '}'], "_")), ..self }
    }

    fn connect(&mut self) -> RedisResult<AnyConnection> {
        let slots = || redis::cmd("CLUSTER").arg("SLOTS").clone();
        if self.nodes.is_empty() {
            let mut server = self.client.get_connection_with_timeout(TIMEOUT)?;
            server.set_read_timeout(Some(TIMEOUT))?;
            server.set_write_timeout(Some(TIMEOUT))?;
            // A server that is no cluster, or a user who may not ask, gives an error.
            if slots().exec(&mut server).is_err() && server.is_open() {
                return Ok(Box::new(server));
            }
        }
        let nodes = self.nodes.iter().chain([self.client.get_connection_info()]).cloned();
        let cluster = ClusterClient::builder(nodes).connection_timeout(TIMEOUT).response_timeout(TIMEOUT).retries(2);
        let mut cluster = cluster.max_retry_wait(100).min_retry_wait(10).build()?.get_connection()?;
        let ranges: Vec<Vec<Value>> = slots().query(&mut cluster)?;
        self.nodes = ranges.iter().flatten().filter_map(|node| self.node(node)).collect();
        Ok(Box::new(cluster))
    }

    /// The settings of the URL, with the host and the port that an entry of `CLUSTER SLOTS` starts with.
    fn node(&self, entry: &Value) -> Option<ConnectionInfo> {
        let [Value::BulkString(own_host), Value::Int(own_port), ..] = entry.as_sequence()? else { return None };
        let mut address = self.client.get_connection_info().addr().clone();
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = &mut address else {
            return None;
        };
        (*host, *port) = (String::from_utf8(own_host.clone()).ok()?, (*own_port).try_into().ok()?);
        Some(self.client.get_connection_info().clone().set_addr(address))
    }
}

impl Backend for Redis {
    fn name(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    fn exchange(&mut self, request: &Request) -> Result<Response, Box<dyn Error + Send + Sync>> {
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));
        let mut call = SCRIPT.key(format!("{}process:{}", self.prefix, request.process));
        request.budgets.iter().for_each(|budget| _ = call.key(format!("{}budget:{}", self.prefix, budget.key)));
        call.arg(serde_json::to_vec(request)?);
        // A server may have closed an idle connection. A request is safe to repeat, so it gets a new one at once.
        let attempt = |mut server: AnyConnection| call.invoke::<Vec<u8>>(&mut *server).map(|it| (it, server));
        let result = match self.connection.take().map(attempt) {
            Some(Err(error)) if error.is_io_error() && !error.is_timeout() => self.connect().and_then(attempt),
            Some(result) => result,
            None => self.connect().and_then(attempt),
        };
        let password = self.client.get_connection_info().redis_settings().password().filter(|it| !it.is_empty());
        let hide = |error: String| password.map_or(error.clone(), |password| error.replace(password, "***"));
        let (response, connection) = result.map_err(|error| hide(error.to_string()))?;
        self.connection = Some(connection);
        Ok(serde_json::from_slice(&response)?)
    }
}
