//! EC2's own time, so that a wrong clock on this machine cannot bend a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_sdk_ec2::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use aws_smithy_types::date_time::{DateTime, Format};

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

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(Ok(date)) =
            context.response().headers().get("date").map(|text| DateTime::from_str(text, Format::HttpDate))
        {
            let skew = date.secs() - jiff::Timestamp::now().as_second();
            // Less is only the time that the reply took.
            self.skew.store(if skew.abs() > 5 { skew } else { 0 }, Ordering::Relaxed);
        }
        Ok(())
    }
}
