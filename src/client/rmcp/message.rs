//! What is read from rmcp's messages, whichever end sends them.
#![allow(deprecated, reason = "peers still send what the protocol has deprecated")]

use rmcp::model::{
    CallToolRequestParams, ClientNotification, ClientRequest, GetExtensions, JsonObject, NotificationMetaObject,
    RequestId, RequestMetaObject, RequestParamsMeta, ServerNotification, ServerRequest,
};

/// A request or a notification.
pub(crate) trait Message: GetExtensions {
    fn method(&self) -> &str;

    fn with_meta<T>(&mut self, edit: impl FnOnce(&mut JsonObject) -> T) -> T;

    /// A sender's parameters have a `_meta` of their own, which rmcp merges with the other only as it writes.
    fn params_meta(&mut self) -> Option<&mut RequestMetaObject> {
        None
    }

    fn topic(&self) -> Option<Topic<'_>> {
        None
    }
}

/// What a message is about.
#[derive(Clone, Copy)]
pub(crate) enum Topic<'a> {
    Tool(&'a CallToolRequestParams),
    Prompt(&'a str),
    Resource(&'a str),
    /// The request, and the reason.
    Cancelled(&'a RequestId, Option<&'a str>),
}

macro_rules! method_and_meta {
    ($meta:ty) => {
        fn method(&self) -> &str {
            Self::method(self)
        }

        // rmcp's own accessor would leave an empty `_meta` on a message that had none.
        fn with_meta<T>(&mut self, edit: impl FnOnce(&mut JsonObject) -> T) -> T {
            if let Some(meta) = self.extensions_mut().get_mut::<$meta>() {
                return edit(meta);
            }
            let mut meta = <$meta>::default();
            let output = edit(&mut meta);
            (!meta.is_empty()).then(|| self.extensions_mut().insert(meta));
            output
        }
    };
}

macro_rules! params_meta {
    ($($required:ident)*; $($optional:ident)*) => {
        fn params_meta(&mut self) -> Option<&mut RequestMetaObject> {
            match self {
                $(Self::$required(request) => request.params.meta_mut().as_mut(),)*
                $(Self::$optional(request) => request.params.as_mut()?.meta_mut().as_mut(),)*
                _ => None,
            }
        }
    };
}

impl Message for ClientRequest {
    method_and_meta!(RequestMetaObject);
    params_meta! {
        InitializeRequest CallToolRequest GetPromptRequest CompleteRequest SetLevelRequest ReadResourceRequest
        ReadResourceDirectoryRequest SubscribeRequest UnsubscribeRequest SubscriptionsListenRequest GetTaskRequest
        UpdateTaskRequest CancelTaskRequest GetSkillRequest;
        ListToolsRequest ListPromptsRequest ListResourcesRequest ListResourceTemplatesRequest ListSkillsRequest
    }

    fn topic(&self) -> Option<Topic<'_>> {
        match self {
            Self::CallToolRequest(request) => Some(Topic::Tool(&request.params)),
            Self::GetPromptRequest(request) => Some(Topic::Prompt(&request.params.name)),
            Self::ReadResourceRequest(request) => Some(Topic::Resource(&request.params.uri)),
            Self::SubscribeRequest(request) => Some(Topic::Resource(&request.params.uri)),
            Self::UnsubscribeRequest(request) => Some(Topic::Resource(&request.params.uri)),
            _ => None,
        }
    }
}

impl Message for ServerRequest {
    method_and_meta!(RequestMetaObject);
    params_meta!(CreateMessageRequest ElicitRequest;);
}

impl Message for ClientNotification {
    method_and_meta!(NotificationMetaObject);

    fn topic(&self) -> Option<Topic<'_>> {
        let Self::CancelledNotification(cancelled) = self else { return None };
        Some(Topic::Cancelled(cancelled.params.request_id.as_ref()?, cancelled.params.reason.as_deref()))
    }
}

impl Message for ServerNotification {
    method_and_meta!(NotificationMetaObject);

    fn topic(&self) -> Option<Topic<'_>> {
        match self {
            Self::CancelledNotification(cancelled) => {
                Some(Topic::Cancelled(cancelled.params.request_id.as_ref()?, cancelled.params.reason.as_deref()))
            }
            Self::ResourceUpdatedNotification(updated) => Some(Topic::Resource(&updated.params.uri)),
            _ => None,
        }
    }
}
