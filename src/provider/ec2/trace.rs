//! Notes each call to AWS for `doctor --report`: its name and outcome, and none of its parameters.

use aws_sdk_ec2::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::Metadata;

use crate::state::trace;

/// A service's client, with its calls noted. More settings follow as method calls.
macro_rules! client {
    ($sdk:ident, $config:expr $(, $($settings:tt)+)?) => {
        $sdk::Client::from_conf(
            $sdk::config::Builder::from($config).interceptor($crate::provider::ec2::trace::Trace) $($($settings)+)? .build(),
        )
    };
}

pub(super) use client;

#[derive(Debug)]
pub struct Trace;

impl Intercept for Trace {
    fn name(&self) -> &'static str {
        "Trace"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        settings: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(call) = settings.load::<Metadata>() else { return Ok(()) };
        let outcome = match context.response() {
            None => "no answer".to_owned(),
            Some(reply) if reply.status().is_success() => reply.status().to_string(),
            Some(reply) => {
                let body = String::from_utf8_lossy(reply.body().bytes().unwrap_or_default());
                let rest = ["<Code>", "\"__type\":"].iter().find_map(|start| Some(body.split_once(start)?.1));
                let code = rest.and_then(|rest| rest.trim_start_matches([' ', '"']).split(['<', '"']).next());
                format!("{} {}", reply.status(), code.unwrap_or_default())
            }
        };
        trace::call(&format!("{}:{}", call.service().to_lowercase().replace(' ', ""), call.name()), &outcome);
        Ok(())
    }
}
