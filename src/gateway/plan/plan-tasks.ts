// The costly steps of planning. Each takes and gives only data, so that it can run on a request thread.
import { needsType, type BindValue } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { expandParams, expandSql } from '../compact-request.js';
import { scanHeldMigration } from '../migrations/scan-task.js';
import type { HeldParams, HeldSql, QueryRequest } from '../request.js';
import { backendNeedsOf, textsOf, type BackendNeeds } from './backend-needs.js';
import { encodeBind } from './encoded-plan.js';
import { withAllSettings } from './long-fields.js';
import { packPlan, type PackedPlan } from './packed-plan.js';
import { makePlan, type BackendState, type Plan, type PlanSource } from './plan.js';
import { settingSteps, type SettingScope } from './settings.js';
import { withEncodingKept } from './text-settings.js';

export type HeldSource = Omit<PlanSource, 'sql' | 'params'> & { sql: HeldSql; params: HeldParams };

/** Only a string this short can matter to a scan, as the name of a setting or a schema. */
const OUTLINE_CHARACTERS = 200;

export function settingsPlan(request: QueryRequest, scope: SettingScope): Plan {
  const steps = settingSteps(request, scope);
  const rounds = steps.length === 0 ? [] : [withEncodingKept({ steps })];
  const facts = { enclosed: false, writes: false, maySetMessageLevel: true, onlyControls: false };
  return { ...facts, rounds, dialect: { standardStrings: true } };
}

export const PLAN_TASKS = {
  plan: ({ source, state }: { source: HeldSource; state: BackendState }): PackedPlan =>
    packPlan(
      makePlan(
        {
          ...source,
          request: withAllSettings(source.request),
          sql: expandSql(source.sql),
          params: expandParams(source.params),
        },
        state,
      ),
    ),

  planSettings: ({ request, scope }: { request: QueryRequest; scope: SettingScope }): PackedPlan =>
    packPlan(settingsPlan(withAllSettings(request), scope)),

  scanMigration: scanHeldMigration,

  scanNeeds: ({ request, sql, params }: HeldSource): BackendNeeds =>
    backendNeedsOf(textsOf(withAllSettings(request).settings, expandSql(sql), expandParams(params))),

  /** What planning reads of parameters: nulls, short strings, and which are structures. */
  outline: (params: Uint8Array): BindValue[] =>
    expandParams(params).map((param) => {
      if (param === null || (typeof param === 'string' && param.length <= OUTLINE_CHARACTERS)) return param;
      return needsType(param) ? [] : 0;
    }),

  /** The copy has memory of its own, whereas pg-protocol's buffer may be half as large again. */
  bind: ({ params, types }: { params: HeldParams; types: readonly PgType[] }): Uint8Array =>
    new Uint8Array(encodeBind(expandParams(params), types)),
};
