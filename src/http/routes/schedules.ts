import { jobReceipt } from '../../api/jobs.js';
import { object, string } from '../../api/json-schema.js';
import { scheduleList, type ScheduleList } from '../../api/schedules.js';
import type { HttpApi } from '../../gateway/api.js';
import { allQuery, callerOf, createdResponse, jsonResponse, type FastifyApp } from '../route.js';
import { sendReceipt } from './jobs.js';

export function scheduleRoutes(app: FastifyApp, gateway: HttpApi): void {
  const { schedules } = gateway;

  app.route({
    method: 'GET',
    url: '/v1/schedules',
    schema: {
      operationId: 'listSchedules',
      summary: 'List the schedules that run as the caller',
      querystring: allQuery,
      responses: { 200: jsonResponse('In the order of the settings.', scheduleList) },
      problems: ['forbidden', 'journal_unavailable'],
    },
    handler: (request): Promise<ScheduleList> => schedules.list(callerOf(request, gateway)),
  });

  app.route({
    method: 'POST',
    url: '/v1/schedules/:name/run',
    schema: {
      operationId: 'runSchedule',
      summary: "Start a schedule's job now",
      params: object({ name: string() }),
      querystring: allQuery,
      responses: { 202: createdResponse('The job.', jobReceipt) },
      problems: [
        'forbidden',
        'unknown_schedule',
        'unknown_target',
        'job_running',
        'journal_unavailable',
        'shutting_down',
      ],
    },
    async handler(request, reply) {
      return sendReceipt(reply, await schedules.run(callerOf(request, gateway), request.params.name));
    },
  });
}
