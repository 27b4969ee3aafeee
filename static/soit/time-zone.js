// Tells the server the browser's time zone. The sign-in page runs this too, so the first page after it is right.
{
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const secure = location.protocol === "https:" ? "; Secure" : "";
  if (zone) document.cookie = `soit_time_zone=${zone}; Path=/; Max-Age=31536000; SameSite=Lax${secure}`;
}
