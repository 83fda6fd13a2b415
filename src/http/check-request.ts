// Checks a request of the settings as its route would check a body, as far as that needs no fleet.
import type { RequestCheck } from '../config/schedules.js';
import { ANYONE, restrictToCaller } from '../gateway/caller.js';
import { migrationProcedure } from '../gateway/migrations/procedure.js';
import { refuseBadShares } from '../gateway/phases/form-waves.js';
import { PlanStore } from '../gateway/plan/plan-store.js';
import { refuseUnplannable } from '../gateway/plan/target-plan.js';
import { readStoredQuery } from './large-body.js';

export const checkRequest: RequestCheck = (json, access) => {
  const request = restrictToCaller(readStoredQuery(Buffer.from(json)).body!, { ...ANYONE, access });
  const store = new PlanStore(request);
  refuseUnplannable(request, store, migrationProcedure(request, store));
  refuseBadShares(request.waves ?? []);
};
