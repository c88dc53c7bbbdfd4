//! What gcluster reads from every reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_sdk_ec2::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use aws_smithy_types::date_time::{DateTime, Format};

use crate::adapters::clock_skew;
use crate::adapters::fs::command_log;

/// EC2's own time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    skew: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.skew.load(Ordering::Relaxed)
    }
}

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().and_then(|reply| reply.headers().get("date"));
        if let Some(Ok(date)) = date.map(|text| DateTime::from_str(text, Format::HttpDate)) {
            self.skew.store(clock_skew(date.secs()), Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Logs each call for `doctor --report`: its name and outcome, and none of its parameters.
#[derive(Debug)]
pub struct CallLog;

impl Intercept for CallLog {
    fn name(&self) -> &'static str {
        "CallLog"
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
        let service = call.service().to_lowercase().replace(' ', "");
        command_log::call(&format!("{service}:{}", call.name()), &outcome);
        Ok(())
    }
}
