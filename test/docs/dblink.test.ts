import { expect, test } from 'vitest';
import { readPage } from '../support/doc-examples.js';
import { createDatabase } from '../support/postgres.js';

test('the table names exactly the functions of the real extension', async () => {
  const db = await createDatabase('create extension dblink');
  const functions = await db.query(`select distinct proname from pg_proc p
    join pg_depend d on d.classid = 'pg_proc'::regclass and d.objid = p.oid and d.deptype = 'e'
    join pg_extension e on e.oid = d.refobjid where extname = 'dblink'`);
  const listed = [...readPage('docs/dblink.md').matchAll(/^\| `(dblink\w*)`/gm)].map((row) => row[1]);
  expect(listed.sort()).toEqual(functions.map(({ proname }) => proname).sort());
});
