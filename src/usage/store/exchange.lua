-- Applies one `Request` of protocol.rs, which is ARGV[1] as JSON, and returns a `Response` as JSON.
-- KEYS[1] has the number of the process's last request. Each further key is the hash of one budget.
-- docs/budgets.md describes what is stored. Every number is an integer below 2^53, which Lua holds exactly.

---@alias Fields table<string, any>
---@alias Hold number[] Nanodollars, tokens, calls and calls in flight.
---@alias Presence { period: number[], is_rate: boolean, held: Fields, waiting: [number, Fields] }
---@alias Entry { budget: integer, number: number, time: number, change: any }
---@alias Want { budget: integer, hold: Fields, limits: Fields, max_calls_in_flight: number, is_free: boolean, counts_estimates: boolean }
---@alias Call { arrived: number, wants: Want[] }

---@class Book
---@field key string
---@field presence Presence
---@field is_rate boolean
---@field stored Fields The hash as it was read.
---@field fields Fields The hash as it will be written.
---@field own Hold What this process holds.
---@field held Hold What all processes hold.
---@field waiting table[] The first waiting call of each other process.
---@field has_turned_away boolean?
---@field refunded number? The tokens of the estimate that the next charge replaces.

local MINUTE, HOUR, WEEK = 60000, 3600000, 604800000
-- How long a process may be silent before its holds are charged, and before its waiting call loses its place.
local LEASE, PLACE = 15000, 1000
local DOLLARS = { 'nanodollars', 'estimated_nanodollars', 'unpriced_calls' }
local TOKENS = { 'tokens', 'estimated_tokens', 'uncounted_calls' }
local GROUPS = { nanodollars = DOLLARS, tokens = TOKENS, calls = { 'calls' } }
local ZEROS = { __index = function() return 0 end }

local format, max, min = string.format, math.max, math.min
local request, time = cjson.decode(ARGV[1]), redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local last = tonumber(redis.call('GET', KEYS[1])) or 0
local own_field = 'process:' .. request.process

---@generic T
---@param value T
---@return T?
local function given(value)
  if value ~= cjson.null then return value end
end

---@param applied number
---@param blocked_by string
---@param budgets string
---@return string
local function respond(applied, blocked_by, budgets)
  return format('{"now":%d,"applied":%d,"blocked_by":[%s],"budgets":[%s]}', now, applied, blocked_by, budgets)
end

-- A hold's estimates count like the rest of it.
---@param sums Fields
---@return Hold
local function hold_of(sums)
  return { sums.nanodollars + sums.estimated_nanodollars, sums.tokens + sums.estimated_tokens, sums.calls, sums.calls_in_flight }
end

---@param total Hold
---@param hold Hold
local function add(total, hold)
  for index = 1, 4 do total[index] = total[index] + hold[index] end
end

---@param fields Fields
---@param prefix string
local function forget(fields, prefix)
  for field in pairs(fields) do
    if field:sub(1, #prefix) == prefix then fields[field] = nil end
  end
end

---@param fields Fields
---@param figure string
---@param amount number?
---@param at number
local function set_spent(fields, figure, amount, at)
  for _, field in ipairs(GROUPS[figure]) do fields[field] = nil end
  fields[figure], fields[figure .. '_set_at'] = amount, at
  forget(fields, 'lapsed:')
end

---@param fields Fields
---@param at number
local function restart(fields, at)
  for figure in pairs(GROUPS) do set_spent(fields, figure, nil, at) end
  forget(fields, 'threshold:')
end

---@param book Book
---@param tokens number
---@param calls number
local function use_rate(book, tokens, calls)
  if book.is_rate then
    local fields = book.fields
    fields.owed_tokens, fields.owed_calls = fields.owed_tokens + tokens * MINUTE, fields.owed_calls + calls * MINUTE
  end
end

-- Charges the hold of a silent process as an estimate, or with a sign of -1 takes that back.
---@param fields Fields
---@param hold Hold
---@param sign 1|-1
local function charge_hold(fields, hold, sign)
  fields.estimated_nanodollars = fields.estimated_nanodollars + sign * hold[1]
  fields.estimated_tokens = fields.estimated_tokens + sign * hold[2]
  for _, field in ipairs({ 'calls', 'unpriced_calls', 'uncounted_calls' }) do fields[field] = fields[field] + sign * hold[3] end
end

---@param text string
---@return number[]
local function numbers(text)
  local list = {}
  for number in text:gmatch('%S+') do list[#list + 1] = tonumber(number) end
  return list
end

-- Reads a budget and brings it up to now. Gives nothing if a new period is due and the process has sent another.
---@param key string
---@param presence Presence
---@return Book?
local function open(key, presence)
  local fields, stored, texts, flat = setmetatable({}, ZEROS), {}, {}, redis.call('HGETALL', key)
  for index = 1, #flat, 2 do
    local field, value = flat[index], flat[index + 1]
    if field:find(':', 1, true) then texts[field] = value else value = tonumber(value) end
    fields[field], stored[field] = value, value
  end
  local own = hold_of(presence.held)
  ---@type Book
  local book = {
    key = key, presence = presence, is_rate = presence.is_rate, stored = stored, fields = fields,
    own = own, held = { unpack(own) }, waiting = {},
  }
  if book.is_rate then
    local elapsed = max(0, now - fields.refilled_at)
    fields.owed_tokens = max(0, fields.owed_tokens - elapsed * fields.rate_tokens)
    fields.owed_calls, fields.refilled_at = max(0, fields.owed_calls - elapsed * fields.rate_calls), now
  end
  for field, text in pairs(texts) do
    local kind, process = field:match('^(%a+):(.*)')
    local entry = kind == 'threshold' and {} or numbers(text)
    if kind == 'lapsed' and process == request.process then
      charge_hold(fields, entry, -1)
      fields[field] = nil
    elseif kind == 'lapsed' and now - entry[5] > WEEK then
      fields[field] = nil
    elseif kind == 'process' and field ~= own_field and min(now, given(request.judged_at) or 0) - entry[5] > LEASE then
      charge_hold(fields, entry, 1)
      use_rate(book, entry[2], entry[3])
      fields[field], fields['lapsed:' .. process] = nil, text
    elseif kind == 'process' and field ~= own_field then
      add(book.held, entry)
      if entry[6] and now - entry[5] <= PLACE then table.insert(book.waiting, { arrived = entry[6], entry[7], entry[8], 1, 0 }) end
    end
  end
  local period = given(presence.period)
  if period and fields.period_end <= now then
    if now < period[1] or now >= period[2] then return end
    restart(fields, period[1])
    fields.period_start, fields.period_end = period[1], period[2]
  end
  return book
end

---@param book Book
---@param entry Entry
local function apply(book, entry)
  local fields, change, at = book.fields, entry.change, entry.time
  -- A rate has no periods, so what was used of it a moment ago counts in any case. An estimate has been counted already.
  if change.charge and now - at < MINUTE then
    use_rate(book, max(0, change.charge.tokens + change.charge.estimated_tokens - (book.refunded or 0)), change.charge.calls)
  end
  book.refunded = change.refund and change.refund.tokens + change.refund.estimated_tokens
  if change == 'clear_limits' then
    forget(fields, 'max_')
  elseif change.set_limits then
    for figure, limit in pairs(change.set_limits) do fields['max_' .. figure] = given(limit) or rawget(fields, 'max_' .. figure) end
  elseif at < fields.period_start then
    return
  elseif change == 'reset' then
    restart(fields, at)
    fields.owed_tokens, fields.owed_calls, fields.calls = nil, nil, -book.held[3]
  elseif change.charge then
    for field, amount in pairs(change.charge) do
      if amount ~= 0 then fields[field] = fields[field] + amount end
    end
  elseif change.refund then
    for _, group in ipairs({ DOLLARS, TOKENS }) do
      if at >= fields[group[1] .. '_set_at'] then
        for _, field in ipairs(group) do fields[field] = fields[field] - change.refund[field] end
      end
    end
  elseif change.set_spent then
    for figure, amount in pairs(change.set_spent) do
      if given(amount) then set_spent(fields, figure, amount - (figure == 'calls' and book.held[3] or 0), at) end
    end
  elseif not rawget(fields, 'threshold:' .. change.pass) then
    fields['threshold:' .. change.pass] = request.process
  end
end

-- The rule of `Books::obstacle`. An earlier call that waits in another process counts as if it had its hold already.
---@param book Book
---@param want Want
---@param arrived number
---@return boolean
local function has_room(book, want, arrived)
  local fields, wanted, taken = book.fields, hold_of(want.hold), { unpack(book.held) }
  local function limit(figure) return rawget(fields, 'max_' .. figure) or given(want.limits[figure]) end
  local dollars, tokens, calls, in_flight = limit('nanodollars'), limit('tokens'), limit('calls'), given(want.max_calls_in_flight)
  for _, other in ipairs(book.waiting) do
    if other.arrived < arrived then add(taken, other) end
  end
  if book.has_turned_away then add(taken, { math.huge, math.huge, math.huge, 0 }) end
  if book.is_rate then
    fields.rate_tokens, fields.rate_calls = tokens or rawget(fields, 'rate_tokens'), calls or rawget(fields, 'rate_calls')
  end
  local function lacks(rate, owed, index)
    return rate and (rate == 0 or owed + (taken[index] + min(wanted[index], rate) - rate) * MINUTE > 0)
  end
  local function spent(figure) return fields[figure] + (want.counts_estimates and fields['estimated_' .. figure] or 0) end
  if dollars and not want.is_free and spent('nanodollars') + taken[1] >= dollars then return false end
  if in_flight and taken[4] >= in_flight then return false end
  if book.is_rate then return not (lacks(tokens, fields.owed_tokens, 2) or lacks(calls, fields.owed_calls, 3)) end
  return not (tokens and spent('tokens') + taken[2] >= tokens or calls and fields.calls + book.held[3] >= calls)
end

---@param books Book[]
---@param call Call
---@return integer|'null' blocked_by
local function admit(books, call)
  for index, want in ipairs(call.wants) do
    local book = books[want.budget + 1]
    if not has_room(book, want, call.arrived) then
      book.has_turned_away = true
      return index - 1
    end
  end
  for _, want in ipairs(call.wants) do
    local book, hold = books[want.budget + 1], hold_of(want.hold)
    add(book.held, hold)
    add(book.own, hold)
  end
  return 'null'
end

-- Writes the fields that have changed, and gives the `Balance`.
---@param book Book
---@return string
local function close(book)
  local fields, own, held, waiting = book.fields, book.own, book.held, given(book.presence.waiting)
  local entry = format('%d %d %d %d %d', own[1], own[2], own[3], own[4], now)
  if waiting then entry = entry .. format(' %d %d %d', waiting[1], unpack(hold_of(waiting[2]))) end
  fields[own_field] = (waiting or own[1] + own[2] + own[3] + own[4] ~= 0) and entry or nil
  -- Only a rate that has been asked for refills, so no other may be owed.
  if fields.rate_tokens == 0 then fields.owed_tokens = nil end
  if fields.rate_calls == 0 then fields.owed_calls = nil end
  local written, limits, passed = {}, {}, {}
  for field, value in pairs(fields) do
    if value ~= book.stored[field] then
      table.insert(written, field)
      table.insert(written, type(value) == 'number' and format('%d', value) or value)
    end
    if field:find('^max_') then table.insert(limits, format('"%s":%d', field:sub(5), value)) end
    if field:find('^threshold:') then table.insert(passed, format('[%s,"%s"]', field:sub(11), value)) end
  end
  if written[1] then redis.call('HSET', book.key, unpack(written)) end
  for field in pairs(book.stored) do
    if not rawget(fields, field) then redis.call('HDEL', book.key, field) end
  end
  local period_end = rawget(fields, 'period_end')
  if limits[1] then
    redis.call('PERSIST', book.key)
  elseif period_end then
    redis.call('PEXPIREAT', book.key, format('%d', period_end + HOUR))
  end
  return format(
    '{"spent":{"nanodollars":%d,"estimated_nanodollars":%d,"tokens":%d,"estimated_tokens":%d,"calls":%d,"unpriced_calls":%d,'
      .. '"uncounted_calls":%d},"held":{"nanodollars":%d,"tokens":%d,"calls":%d,"calls_in_flight":%d},"limits":{%s},'
      .. '"period_end":%s,"owed":[%d,%d],"passed":[%s]}',
    fields.nanodollars, fields.estimated_nanodollars, fields.tokens, fields.estimated_tokens, fields.calls,
    fields.unpriced_calls, fields.uncounted_calls, held[1], held[2], held[3], held[4], table.concat(limits, ','),
    period_end and format('%d', period_end) or 'null', fields.owed_tokens, fields.owed_calls, table.concat(passed, ','))
end

if request.number <= last or request.acknowledged > last then return respond(last, '', '') end
-- A user who may not run one of the commands finds out in the first request, and before anything has changed.
if last == 0 then
  for _, words in ipairs({ { 'HGETALL' }, { 'PERSIST' }, { 'PEXPIREAT', 1 }, { 'HDEL', 'a' }, { 'HSET', 'a', 1 }, { 'HDEL', 'a' } }) do
    redis.call(words[1], KEYS[1], unpack(words, 2))
  end
end
local books, blocked_by, balances = {}, {}, {}
for index, presence in ipairs(request.budgets) do
  books[index] = open(KEYS[index + 1], presence)
  if not books[index] then return respond(last, '', '') end
end
for _, entry in ipairs(request.changes) do
  if entry.number > last then apply(books[entry.budget + 1], entry) end
end
for index, call in ipairs(request.calls) do blocked_by[index] = admit(books, call) end
-- A server that is out of memory refuses only a script's first write, so all of these happen or none.
redis.call('SET', KEYS[1], format('%d', request.number), 'PX', WEEK)
for index, book in ipairs(books) do balances[index] = close(book) end
return respond(request.number, table.concat(blocked_by, ','), table.concat(balances, ','))
