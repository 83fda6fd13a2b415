// The client has types of its own, so that it needs no schema library. This compiles only while they agree.
import type { Static } from 'typebox';
import type * as client from '../../client/types.js';
import type { Config } from '../../config/types.js';
import type { answer, streamEvent } from './answers-query.js';
import type * as answers from './answers.js';
import type { putBody } from './connections.js';
import type { queryBody } from './query.js';
import type { sessionBody } from './sessions.js';

/** Any JSON to the schemas, and more exact in the client. */
type Values = 'params' | 'row' | 'rows';

/** The client's outcomes are a union over these fields, so they are compared apart from the rest. */
type Verdict = 'status' | 'error' | 'safeToRetry';
type Fields<Type> = Type extends { sent: boolean } ? Omit<Type, Verdict> : Type;

/** Has every field, with whether it is optional, since assignment overlooks a missing optional one. */
type Shape<Type> = Type extends readonly (infer Item)[]
  ? Shape<Item>[]
  : Type extends object
    ? ShapeOfFields<Fields<Type>>
    : Type;
type ShapeOfFields<Type> = { [Key in keyof Type]-?: Key extends Values ? 'values' : [Shape<Type[Key]>] };

type Same<One, Other> = [Shape<One>, Shape<Other>] extends [Shape<Other>, Shape<One>] ? true : false;
type Check<Holds extends true> = Holds;
type SettingsOf<Section extends 'limits' | 'jobs' | 'notices'> = keyof NonNullable<
  client.GatewaySettings[Section]
>;

export type Agreement = [
  Check<Same<client.QueryRequest, Static<typeof queryBody>>>,
  Check<Same<client.SessionRequest, Static<typeof sessionBody>>>,
  Check<Same<client.ConnectionRequest, Static<typeof putBody>>>,
  Check<Same<client.Answer, Static<typeof answer>>>,
  Check<Same<Pick<client.TargetOutcome, Verdict>, Pick<Static<typeof answer>['results'][number], Verdict>>>,
  Check<Same<client.StreamEvent, Static<typeof streamEvent>>>,
  Check<Same<client.JobList, Static<typeof answers.jobList>>>,
  Check<Same<client.JobReceipt, Static<typeof answers.jobReceipt>>>,
  Check<Same<client.JobResultPage, Static<typeof answers.jobResultPage>>>,
  Check<Same<client.JobNoticePage, Static<typeof answers.jobNoticePage>>>,
  Check<Same<client.WaitResult, Static<typeof answers.waitResult>>>,
  Check<Same<client.SessionState, Static<typeof answers.session>>>,
  Check<Same<client.NotificationPage, Static<typeof answers.notificationPage>>>,
  Check<Same<client.ConnectionList, Static<typeof answers.connectionList>>>,
  Check<Same<client.LogLine, Static<typeof answers.logLine>>>,
  Check<Same<SettingsOf<'limits'>, keyof Config['limits']>>,
  Check<Same<SettingsOf<'jobs'>, keyof Config['jobs']>>,
  Check<Same<SettingsOf<'notices'>, keyof Config['notices']>>,
];
