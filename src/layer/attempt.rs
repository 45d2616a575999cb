use std::sync::{Arc, Mutex};

use opentelemetry::Context;
use tower_service::Service;

use super::{
    entering::{ContextChange, Entering},
    level::OpenLevel,
    node::{LatestAttempt, Node, NodeState},
    wrapper::{forward_to_inner, service_of},
};
use crate::{
    span::{Complete, Enclosing, ResponseFuture},
    unwind::lock,
    usage::Account,
};

/// Marks one try of a [`Node`](crate::Node)'s work. It is a tower layer, and makes no span.
///
/// Each try replaces the one before: what that spent moves from the node's `usage` to its `discarded_usage`.
/// Put it inside the retry and outside the agent. Use one retry loop for each node. Outside a node it does nothing.
///
/// ```
/// # use tower::{BoxError, ServiceBuilder, retry::Policy};
/// # #[derive(Clone)] struct Twice;
/// # impl Policy<String, String, BoxError> for Twice {
/// #     type Future = std::future::Ready<()>;
/// #     fn retry(&mut self, _: &mut String, _: &mut Result<String, BoxError>) -> Option<Self::Future> { None }
/// #     fn clone_request(&mut self, request: &String) -> Option<String> { Some(request.clone()) }
/// # }
/// # async fn classify(ticket: String) -> Result<String, BoxError> { Ok(ticket) }
/// use tower_genai::{AgentLayer, Attempt, Node, NodeLayer};
///
/// let node = ServiceBuilder::new()
///     .layer(NodeLayer::new(Node::new("n1", "classify")))
///     .retry(Twice)
///     .layer(Attempt::new())
///     .layer(AgentLayer::new("classifier"))
///     .service_fn(classify);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt {
    fallback: Option<u32>,
}

service_of!(Attempt => Attempted);

impl Attempt {
    /// A pass of the node's first choice, or inside a [`fallback`](Self::fallback), of that one.
    pub fn new() -> Self {
        Self::default()
    }

    /// A pass of the node's `nth` fallback, counting from 1. The node records it as attempt `nth + 1`.
    pub fn fallback(nth: u32) -> Self {
        Self { fallback: Some(nth) }
    }

    /// Runs `block` as one pass.
    pub fn run<F: Future>(self, block: F) -> impl Future<Output = F::Output> {
        Pass { attempt: self, account: None }.running(block)
    }
}

impl<S: Service<R>, R> Service<R> for Attempted<S> {
    type Response = S::Response;
    type Future = ResponseFuture<S::Future, Entering<Pass>>;

    forward_to_inner!();

    fn call(&mut self, request: R) -> Self::Future {
        Pass { attempt: self.layer, account: None }.calling(|| self.inner.call(request))
    }
}

/// One pass of an [`Attempt`].
#[derive(Debug)]
pub struct Pass {
    attempt: Attempt,
    account: Option<Arc<Account>>,
}

/// The holder of an attempt's account.
struct OpenAttempt {
    number: u32,
    /// `None` once the attempt has ended.
    latest: Mutex<Option<LatestAttempt>>,
}

impl Pass {
    /// Opens the pass's account beneath `owner`, and discards the pass before it.
    fn begin(&self, owner: &Arc<Account>) -> Option<Arc<Account>> {
        let node = owner.outwards().find_map(|account| OpenLevel::of(account)).filter(|level| level.is::<Node>())?;
        let outer = owner.holder.downcast_ref::<OpenAttempt>();
        let number = self.attempt.fallback.map(|nth| nth.saturating_add(1)).or(outer.map(|outer| outer.number));
        let number = number.unwrap_or(1);
        let account = Account::open(Some(owner), None, OpenAttempt { number, latest: Mutex::new(Some(None)) });

        let replace = |latest: &mut LatestAttempt| latest.replace(Arc::clone(&account));
        let previous = match outer {
            Some(outer) => lock(&outer.latest).as_mut().and_then(replace),
            None => node.edit(|node: &mut NodeState| replace(&mut node.latest_attempt)).flatten(),
        };
        node.edit(|node: &mut NodeState| node.begin_pass(number, previous.is_some()));
        if let Some(previous) = previous {
            node.set_failure(None);
            previous.discard();
        }
        Some(account)
    }
}

impl ContextChange for Pass {
    fn apply(&mut self, parent: &Context) -> Context {
        let mut inner = Enclosing::of(parent).clone();
        self.account = self.account.take().or_else(|| self.begin(inner.account.as_ref()?));
        inner.account = self.account.clone().or(inner.account);
        inner.enter(parent)
    }
}

impl<T> Complete<T> for Entering<Pass> {
    type Output = T;

    fn complete(self, result: T) -> T {
        result
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let Some(account) = &self.account else { return };
        account.close();
        account.holder.downcast_ref().into_iter().for_each(|attempt: &OpenAttempt| *lock(&attempt.latest) = None);
    }
}
